"""Programs and checks for the tests of what training compiles."""
