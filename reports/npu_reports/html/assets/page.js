"use strict";
// Text from the run reaches the page through text nodes and attributes only, never as markup.

const MARKS = {
  "pass": "✓", "wrong-eager": "WE", "wrong-compiled": "WC", "imprecise": "IM", "unsupported": "UN",
  "error-eager": "EE", "error-compiled": "EC", "fail": "F", "not-compiled": "NC", "crash": "CR", "timeout": "TO",
  "device-lost": "DL", "leak": "LK", "flaky": "FL", "expected": "ex", "unexpected-pass": "UP", "skipped": "–",
  "inconclusive": "IN", "not-run": "?", "no-kernel": "○", "near": "≈",
};
const MARK_NAMES = { "no-kernel": "pass, no generated kernel", "near": "pass, above half its bound" };
const SIDES = ["eager", "compiled"];
const DTYPE_ORDER = ["float", "bfloat", "complex", "int", "uint", "bool"];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const text = (index) => data.strings[index];
const figureOf = (word) => (word === "" ? null : Number(word.replace("inf", "Infinity")));

function readCase(words) {
  const [name, eager, compiled, difference, bound, kernels] = words.split(" ").map(figureOf);
  return { name: text(name), eager, compiled, difference, bound, kernels };
}

const tests = data.rows.map((row) => ({
  id: text(row[0]) + row[1], name: row[1], severity: row[2], outcome: data.outcomes[row[2]].name,
  fails: data.outcomes[row[2]].fails, suite: text(row[3]), operator: text(row[4]), dtype: text(row[5]),
  backend: text(row[6]), cards: row[7].map(text), kernels: row[8], fallbacks: row[9].map(text), cause: row[10],
  message: text(row[11]), duration: row[12], command: row[13], caseCount: row[14], cases: row[15].map(readCase),
  rare: row[16] || {},
})).sort((a, b) => b.severity - a.severity);

// Small tools

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(3)) if (child) node.append(child);
  return node;
}
const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const link = (label, onclick) => el("button", { class: "link", onclick }, label);
const count = (number) => number.toLocaleString("en-US");
const natural = new Intl.Collator("en", { numeric: true }).compare;
const distinct = (items, key) => [...new Set(items.map(key))].filter(Boolean).sort(natural);
const someOf = (names, shown) =>
  names.slice(0, shown).join(", ") + (names.length > shown ? ` and ${count(names.length - shown)} more` : "");

function groupBy(items, keysOf) {
  const groups = new Map();
  for (const item of items) {
    for (const key of keysOf(item)) {
      const group = groups.get(key);
      if (group) group.push(item);
      else groups.set(key, [item]);
    }
  }
  return groups;
}

function figure(value) {
  if (value === null) return "–";
  if (!Number.isFinite(value)) return Number.isNaN(value) ? "NaN" : "∞";
  const plain = value === 0 || (Math.abs(value) >= 0.01 && Math.abs(value) < 1e4);
  return plain ? String(Number(value.toPrecision(3))) : value.toExponential(2);
}

function shareOfBound(error, bound) {
  if (error === null || bound === null) return -1;
  if (error === 0) return 0;
  return bound > 0 && Number.isFinite(error) ? error / bound : Infinity;
}

function worstCase(test, side) {
  let worst = null;
  for (const entry of test.cases) {
    const share = shareOfBound(entry[side], entry.bound);
    if (share >= 0 && (!worst || share > worst.share)) worst = { error: entry[side], bound: entry.bound, share };
  }
  return worst;
}

const mark = (kind) => el("span", { class: `mark ${kind}`, "aria-hidden": "true" }, MARKS[kind]);
const badge = (outcome) => [mark(outcome), " ", outcome];
const bar = (share) => el("span", { class: "bar" }, el("span", { style: `width: ${Math.ceil(share * 100)}%` }));

// Rows are made a batch at a time, so that the size of a run does not decide how soon its page answers.
function growing(tableNode, items, first, makeRow) {
  const body = tableNode.appendChild(el("tbody"));
  const more = el("button", { class: "more", onclick: () => show(500) });
  function show(batch) {
    const shown = body.children.length;
    body.append(...items.slice(shown, shown + batch).map(makeRow));
    const left = items.length - body.children.length;
    more.hidden = left === 0;
    more.textContent = left > 500 ? `Show 500 more of ${count(left)}` : `Show ${count(left)} more`;
  }
  show(items.length <= first + 3 ? items.length : first);
  return el("div", {}, el("div", { class: "scroll" }, tableNode), more);
}

// A column is [heading, class, what a cell holds].
function table(columns, items, first) {
  const head = el("thead", {}, el("tr", {}, columns.map(([title, kind]) => el("th", { class: kind }, title))));
  const makeRow = (item) => el("tr", {}, columns.map(([, kind, cell]) => el("td", { class: kind }, cell(item))));
  return growing(el("table", {}, head), items, first, makeRow);
}

// One test

function rerunBlock(test) {
  const command = data.commands[test.command].split("\0").join(test.name);
  if (!command) return null;
  const block = el("pre", { class: "rerun" }, command);
  const copy = el("button", {}, "Copy");
  copy.onclick = () => {
    getSelection().selectAllChildren(block);
    // navigator.clipboard is missing where a CI server is reached over plain http.
    if (document.execCommand("copy")) copy.textContent = "Copied";
  };
  return [el("h3", {}, "Rerun", copy), block];
}

function caseTable(test) {
  if (!test.cases.length) return null;
  const error = (side) => (entry) => {
    const outside = shareOfBound(entry[side], entry.bound) > 1;
    return el("span", { class: outside ? "outside" : "" }, (outside ? "✕ " : "") + figure(entry[side]));
  };
  const part = test.caseCount > test.cases.length ? ` (${test.cases.length} of ${count(test.caseCount)})` : "";
  return [el("h3", {}, `Cases, nearest to the bound first${part}`), table([
    ["Case", "text", (entry) => entry.name],
    ["Eager error", "number", error("eager")],
    ["Compiled error", "number", error("compiled")],
    ["Difference", "number", (entry) => figure(entry.difference)],
    ["Bound", "number", (entry) => figure(entry.bound)],
    ["Kernels", "number", (entry) => String(entry.kernels ?? "–")],
  ], test.cases, 8)];
}

function attachment(path) {
  const relative = "./" + path.split("/").map(encodeURIComponent).join("/");
  return el("li", {}, el("a", { href: relative }, path));
}

function describe(test) {
  const { details, output, observed, reason, notes, attachments, unverified } = test.rare;
  const facts = [
    ["outcome", badge(test.outcome)], ["observed", observed], ["backend", test.backend],
    ["card", test.cards.join(", ")], ["generated kernels", test.kernels === null ? "" : count(test.kernels)],
    ["device", test.rare.device], ["ran on the CPU", test.fallbacks.join(", ")], ["seconds", test.duration],
  ];
  return el("article", {},
    el("h2", {}, test.id),
    el("dl", { class: "facts" }, facts.map(([name, value]) =>
      value && el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
    test.message && el("p", {}, test.message),
    unverified && el("p", { class: "caution" }, el("b", {}, "Unverified. "), data.unverified),
    reason && el("p", {}, el("b", {}, "Listed because: "), text(reason)),
    caseTable(test),
    rerunBlock(test),
    attachments && [el("h3", {}, "Files"), el("ul", {}, attachments.map(attachment))],
    notes && [el("h3", {}, "Notes"), el("ul", {}, notes.map((note) => el("li", {}, text(note))))],
    details && [el("h3", {}, "Details"), el("pre", {}, details)],
    output && [el("h3", {}, "Output"), el("pre", {}, output)]);
}

function openTests(group) {
  if (group.length > 8) return focusOn("chosen in the map", group);
  const dialog = byId("detail");
  const close = el("button", { class: "close", onclick: () => dialog.close() }, "Close");
  dialog.replaceChildren(el("div", {}, close, group.map(describe)));
  dialog.showModal();
}

byId("detail").onclick = ({ currentTarget: dialog, target, clientX, clientY }) => {
  const box = dialog.getBoundingClientRect();
  const beside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
  if (target === dialog && beside) dialog.close();
};

// The list of tests, with its search and filters

const FAILING = "any failure";
const filters = {};
let focus = null; // a group of tests that was chosen in another section

function showList() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  let found = focus ? focus.tests : tests;
  for (const [name, { value }] of Object.entries(filters)) {
    if (value === FAILING) found = found.filter((test) => test.fails);
    else if (value) found = found.filter((test) => test[name] === value);
  }
  if (words.length) {
    found = found.filter((test) => {
      test.haystack ??= [test.id, test.message, text(test.rare.reason ?? 0), ...test.fallbacks].join("\n").toLowerCase();
      return words.every((word) => test.haystack.includes(word));
    });
  }
  const narrowed = focus || words.length || Object.values(filters).some((select) => select.value);
  byId("matching").replaceChildren(el("span", {},
    `${count(found.length)} of ${count(tests.length)} tests${focus ? `: ${focus.label}` : ""}. `,
    narrowed && link("Show all", () => { clearFilters(); showList(); })));
  byId("list").replaceChildren(table([
    ["Outcome", "tight", (test) => badge(test.outcome)],
    ["Test", "text", (test) => [
      link(test.id, () => openTests([test])),
      test.rare.unverified && " (unverified)",
      test.rare.device === "not used" && " (device not used)",
      el("div", { class: "sub" }, test.message.slice(0, 300)),
    ]],
    ["Seconds", "number wide", (test) => test.duration],
  ], found, 25));
}

function clearFilters() {
  focus = null;
  byId("search").value = "";
  for (const select of Object.values(filters)) select.value = "";
}

function focusOn(label, group) {
  clearFilters();
  focus = { label, tests: group };
  showList();
  byId("tests").scrollIntoView();
}

function drawFilters() {
  for (const name of ["outcome", "backend", "dtype", "suite"]) {
    const values = distinct(tests, (test) => test[name]);
    const options = (name === "outcome" ? [FAILING, ...values] : values).map((value) => el("option", { value }, value));
    filters[name] = el("select", { id: `filter-${name}`, "aria-label": name, onchange: showList },
      el("option", { value: "" }, `every ${name}`), options);
    if (values.length) byId("filters").append(filters[name]);
  }
  byId("search").oninput = showList;
  for (const button of byId("counts").children) {
    button.prepend(mark(button.dataset.outcome), " ");
    button.onclick = () => {
      clearFilters();
      filters.outcome.value = button.dataset.outcome;
      showList();
      byId("tests").scrollIntoView();
    };
  }
}

// The sections. Each returns what it holds, or nothing if the run has nothing for it.

function drawCauses() {
  const groups = groupBy(tests, (test) => (test.cause < 0 ? [] : [test.cause]));
  const causes = data.causes.map((cause, number) => ({ ...cause, tests: groups.get(number) }));
  const reach = (group) => [
    someOf(distinct(group, (test) => test.backend), 3),
    someOf(distinct(group, (test) => test.operator), 4),
    someOf(distinct(group, (test) => test.dtype), 4),
  ].filter(Boolean).join(" · ") || someOf(group.map((test) => test.id), 2);
  const choose = (cause) => (cause.tests.length > 1 ? focusOn(cause.summary, cause.tests) : openTests(cause.tests));
  return causes.length && table([
    ["Tests", "number", (cause) => el("b", {}, count(cause.tests.length))],
    ["Outcome", "tight", (cause) => badge(cause.outcome)],
    ["What they share", "text", (cause) => [
      link(cause.summary || cause.outcome, () => choose(cause)),
      el("div", { class: "sub" }, reach(cause.tests)),
    ]],
  ], causes, 6);
}

function cellKind(group, side) {
  if (group[0].outcome !== "pass") return group[0].outcome;
  if (group.some((test) => worstCase(test, side)?.share > 0.5)) return "near";
  return side === "compiled" && !group.some((test) => test.kernels) ? "no-kernel" : "pass";
}

function dtypeRank(dtype) {
  const family = DTYPE_ORDER.findIndex((name) => dtype.startsWith(name));
  return (family < 0 ? DTYPE_ORDER.length : family) * 1000 - Number(dtype.match(/\d+/)?.[0] ?? 0);
}

function heatMap(backend, placed, kinds) {
  const own = placed.filter((test) => !test.backend || test.backend === backend);
  const dtypes = distinct(own, (test) => test.dtype).sort((a, b) => dtypeRank(a) - dtypeRank(b));
  const sides = backend ? SIDES : ["eager"];
  const operators = [...groupBy(own, (test) => [test.operator])].map(([name, group]) => ({
    name, group, weight: group.reduce((sum, test) => sum + (test.fails ? 1 : test.outcome === "expected" ? 0.001 : 0), 0),
  })).sort((a, b) => b.weight - a.weight || natural(a.name, b.name));
  const across = (cells) => sides.map((side, index) => [index > 0 && el("td", { class: "gap" }), cells(side)]);
  const short = (dtype) => dtype.replace(/^(b?f)loat/, "$1").replace(/^(u|i|c)(int|nt|omplex)/, "$1");
  const head = el("thead", {},
    el("tr", {}, el("th", { class: "operator" }), across((side) =>
      el("th", { class: "side", colspan: dtypes.length }, side === "eager" ? "eager" : `compiled: ${backend}`))),
    el("tr", {}, el("th", { class: "operator" }, "Operator"), across(() =>
      dtypes.map((dtype) => el("th", { title: dtype }, short(dtype))))));

  function makeRow({ name, group }) {
    const cells = groupBy(group, (test) => [`${test.backend ? "compiled" : "eager"} ${test.dtype}`]);
    return el("tr", {}, el("th", { class: "operator", scope: "row" }, name), across((side) => dtypes.map((dtype) => {
      const cell = cells.get(`${side} ${dtype}`);
      if (!cell) return el("td");
      const kind = cellKind(cell, side);
      const title = `${name} ${dtype} ${side}: ${MARK_NAMES[kind] ?? kind}`;
      const onclick = () => openTests(cell);
      return el("td", {}, el("button", { class: `mark ${kind}`, title, "aria-label": title, onclick }, MARKS[kind]));
    })));
  }
  for (const test of own) kinds.add(test.outcome);
  return [backend && el("h3", {}, backend), growing(el("table", { class: "heat" }, head), operators, 14, makeRow)];
}

function drawHeat() {
  const placed = tests.filter((test) => test.operator && test.dtype);
  if (!placed.length) return null;
  const backends = distinct(placed, (test) => test.backend);
  const kinds = new Set(["pass", "near", ...(backends.length ? ["no-kernel"] : [])]);
  const maps = (backends.length ? backends : [""]).map((backend) => heatMap(backend, placed, kinds));
  const legend = [...kinds].map((kind) => el("span", {}, mark(kind), " ", MARK_NAMES[kind] ?? kind));
  return [el("div", { class: "legend" }, legend), maps];
}

// A logarithmic axis from `from` to `to` in pixels, with a place for zero before it and for infinity and NaN after it.
function logAxis(values, from, to) {
  let [least, most] = [Infinity, 0];
  for (const value of values) {
    if (value > 0 && value < Infinity) [least, most] = [Math.min(least, value), Math.max(most, value)];
  }
  // One wild value must not squeeze the rest into a line: what lies beyond is drawn at the edge.
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  const low = most ? clamp(Math.floor(Math.log10(least)), -18, 11) : -8;
  const high = most ? clamp(Math.ceil(Math.log10(most)), low + 1, 12) : 0;
  const band = 26 * Math.sign(to - from);
  const atPower = (power) => from + band + ((power - low) / (high - low)) * (to - from - 2 * band);
  const step = Math.ceil((high - low) / Math.max(Math.abs(to - from) / 55, 2));
  const ticks = [[from, "0"], [to, "∞"]];
  for (let power = low; power <= high; power += step) ticks.push([atPower(power), power ? `1e${power}` : "1"]);
  const at = (value) => (value <= 0 ? from : value < Infinity ? atPower(clamp(Math.log10(value), low, high)) : to);
  return { at, atPower, ticks, low, high };
}

function drawPlot(section) {
  const points = [];
  for (const test of tests) {
    for (const side of SIDES) {
      const worst = worstCase(test, side);
      const outside = worst?.share > 1 && test.outcome !== "pass";
      if (worst) points.push({ test, error: worst.error, bound: worst.bound, kind: outside ? "outside" : side });
    }
  }
  if (!points.length) return null;
  const [width, height] = [Math.max(section.firstElementChild.clientWidth, 300), 340];
  const [left, right, top, bottom] = [62, width - 10, 10, height - 42];
  const x = logAxis(points.map((point) => point.bound), left, right);
  const y = logAxis(points.flatMap((point) => [point.error, point.bound]), bottom, top);
  const shapes = {
    eager: "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", compiled: "m0-4l3.5 6.5h-7z", outside: "m-4-4l8 8m0-8l-8 8",
  };
  // Marks that would hide each other are drawn once. The tests are in order of severity, so the worst one stays.
  const drawn = new Map();
  for (const point of points) {
    [point.x, point.y] = [Math.round(x.at(point.bound)), Math.round(y.at(point.error))];
    const spot = `${point.kind} ${point.x >> 2} ${point.y >> 2}`;
    if (!drawn.has(spot)) drawn.set(spot, point);
  }
  const marks = [...drawn.values()];
  const outsideCount = points.filter((point) => point.kind === "outside").length;
  const picture = svg("svg", {
    viewBox: `0 0 ${width} ${height}`, role: "img",
    "aria-label": `${count(points.length)} errors, of which ${count(outsideCount)} are outside their bound`,
  },
  svg("path", { class: "grid", d: [
    ...x.ticks.map(([at]) => `M${at} ${top}V${bottom}`), ...y.ticks.map(([at]) => `M${left} ${at}H${right}`),
  ].join("") }),
  x.ticks.map(([at, label]) => svg("text", { x: at, y: bottom + 18, "text-anchor": "middle" }, label)),
  y.ticks.map(([at, label]) =>
    svg("text", { x: left - 9, y: at + 4, "text-anchor": "end" }, label === "∞" ? "∞, NaN" : label)),
  svg("text", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, "bound"),
  svg("text", { transform: `translate(11 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, "error"),
  svg("path", { class: "limit", d: `M${x.atPower(x.low)} ${y.atPower(x.low)}L${x.atPower(x.high)} ${y.atPower(x.high)}` }),
  Object.entries(shapes).map(([kind, shape]) => svg("path", {
    class: kind, d: marks.filter((point) => point.kind === kind).map((point) => `M${point.x} ${point.y}${shape}`).join(""),
  })));
  picture.onclick = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
    const distance = (point) => Math.hypot(point.x - at.x, point.y - at.y);
    const nearest = marks.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    if (distance(nearest) < 14) openTests([nearest.test]);
  };
  const key = (kind, symbol, label) => el("span", {}, el("b", { class: kind }, symbol), ` ${label}`);
  return [picture, el("div", { class: "legend" },
    key("eager", "○", "eager"), key("compiled", "△", "compiled"),
    key("outside", "✕", `outside the bound (${count(outsideCount)})`))];
}

function drawKernels() {
  const relevant = tests.filter((test) => test.kernels !== null || test.fallbacks.length);
  const backends = distinct(relevant, (test) => test.kernels !== null && test.backend);
  const operators = [...groupBy(relevant, (test) => [test.operator || test.id])].map(([name, group]) => {
    const compiled = group.filter((test) => test.kernels !== null);
    const share = compiled.length ? compiled.filter((test) => test.kernels).length / compiled.length : 1;
    return { name, group, compiled, share, fallbacks: [...new Set(group.flatMap((test) => test.fallbacks))] };
  }).sort((a, b) => (b.fallbacks.length > 0) - (a.fallbacks.length > 0) || a.share - b.share || natural(a.name, b.name));
  const generated = (backend) => ({ compiled }) => {
    const own = compiled.filter((test) => test.backend === backend);
    const some = own.filter((test) => test.kernels).length;
    return own.length ? [`${some} of ${own.length}`, backends.length < 3 && bar(some / own.length)] : "–";
  };
  return operators.length && table([
    ["Operator", "text", (operator) => [
      link(operator.name, () => focusOn(operator.name, operator.group)),
      operator.fallbacks.length && el("div", { class: "sub" }, `On the CPU: ${someOf(operator.fallbacks, 4)}`),
    ]],
    ...backends.map((backend) => [`With ${backend} kernels`, "number", generated(backend)]),
  ], operators, 10);
}

function drawCards() {
  const cards = [...groupBy(tests, (test) => test.cards)].sort(([a], [b]) => natural(a, b))
    .map(([name, group]) => ({ name, group, failed: group.filter((test) => test.fails) }));
  const breakdown = ({ failed }) => [...groupBy(failed, (test) => [test.outcome])]
    .map(([outcome, group]) => `${count(group.length)} ${outcome}`).join(", ");
  return cards.length && table([
    ["Card", "tight", (card) => link(card.name, () => focusOn(`card ${card.name}`, card.group))],
    ["Tests", "number", (card) => count(card.group.length)],
    ["Failed", "number", (card) => count(card.failed.length)],
    ["Share failed", "tight", ({ failed, group }) =>
      [bar(failed.length / group.length), `${((100 * failed.length) / group.length).toFixed(1)}%`]],
    ["Failures", "text sub wide", breakdown],
  ], cards, 16);
}

byId("no-script").remove();
document.querySelector("main").hidden = false;
// The plot is last: its width depends on whether the section beside it is shown.
const SECTIONS = { causes: drawCauses, heat: drawHeat, kernels: drawKernels, cards: drawCards, plot: drawPlot };
for (const [id, draw] of Object.entries(SECTIONS)) {
  const content = draw(byId(id));
  if (content) fill(byId(id), {}, [content]);
  else byId(id).hidden = true;
}
drawFilters();
showList();
