"""Files of known failures: parsing, matching and editing. docs/expectations.md describes them."""
