// Finds the tests that a typed text means.

const FIELDS = ["operator", "dtype", "outcome", "backend", "suite"];
const SPELLINGS = { half: "float16", double: "float64", long: "int64" };
const valuesOf = Object.fromEntries(FIELDS.map((name) => [name, distinct(tests, (test) => test[name])]));

// fp16, bf16, i64 and the other short names of dtypes.
function dtypeNamed(word) {
  const kinds = { f: "float", fp: "float", bf: "bfloat", i: "int", u: "uint", c: "complex" };
  const [, kind, bits] = word.match(/^(f|fp|bf|i|u|c)(\d+)$/) ?? [];
  return kind ? kinds[kind] + bits : Object.hasOwn(SPELLINGS, word) && SPELLINGS[word];
}

function haystack(test) {
  test.haystack ??= [test.id, test.message, text(test.rare.reason ?? 0), ...test.fallbacks].join("\n").toLowerCase();
  return test.haystack;
}

// A word that is the whole name of an operator, a dtype or the like means that one: `log` is not `log1p`.
function matcher(typed) {
  const word = valuesOf.dtype.includes(dtypeNamed(typed)) ? dtypeNamed(typed) : typed;
  const fields = FIELDS.filter((name) => valuesOf[name].some((value) => value.toLowerCase() === word));
  if (!fields.length) return (test) => haystack(test).includes(word.replace(/\*$/, ""));
  const inName = (test) => test.id.toLowerCase().split(/[^a-z0-9]+/).includes(word);
  return (test) => fields.some((name) => (test[name] ? test[name].toLowerCase() === word : inName(test)));
}

// A rerun command names its test by module or by another path, and may quote it.
function testsOfCommand(query) {
  const [, quoted, plain] = query.replaceAll(`'"'"'`, "\0").match(/'([^']*::[^']*)'|(\S+::\S+)/) ?? [];
  const selector = (quoted ?? plain ?? "").replaceAll("\0", "'");
  const [path, name] = [selector.slice(0, selector.indexOf("::")), selector.slice(selector.indexOf("::") + 2)];
  const stem = (file) => file.replace(/(\.py)?(::)?$/, "").split(/[./]/).pop();
  const isNamed = (test) => test.name === name && stem(test.id.slice(0, -name.length)) === stem(path);
  return selector ? tests.filter(isNamed) : [];
}

function search(query) {
  const named = testsOfCommand(query);
  if (named.length) return named;
  const matchers = query.toLowerCase().split(/\s+/).filter(Boolean).map(matcher);
  return tests.filter((test) => matchers.every((matches) => matches(test)));
}
