"use strict";
// The run's data, and small tools. Text from the run reaches the page as text nodes and attributes, never as markup.

const MARKS = {
  "pass": "✓", "wrong-eager": "WE", "wrong-compiled": "WC", "imprecise": "IM", "unsupported": "UN",
  "error-eager": "EE", "error-compiled": "EC", "fail": "F", "not-compiled": "NC", "crash": "CR", "timeout": "TO",
  "device-lost": "DL", "leak": "LK", "flaky": "FL", "expected": "ex", "unexpected-pass": "UP", "skipped": "–",
  "inconclusive": "IN", "not-run": "?", "no-kernel": "○", "near": "≈",
};
const MARK_NAMES = { "no-kernel": "pass, no generated kernel", "near": "pass, above half its bound" };
const SIDES = ["eager", "compiled"];

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const text = (index) => data.strings[index];
const figureOf = (word) => (word === "" ? null : Number(word.replace("inf", "Infinity")));

function readCase(words) {
  const [name, eager, compiled, difference, bound, kernels, element] = words.split(" ").map(figureOf);
  return { name: text(name), eager, compiled, difference, bound, kernels, element: text(element ?? 0) };
}

const tests = data.rows.map((row) => ({
  id: text(row[0]) + row[1], name: row[1], severity: row[2], outcome: data.outcomes[row[2]].name,
  fails: data.outcomes[row[2]].fails, suite: text(row[3]), operator: text(row[4]), dtype: text(row[5]),
  backend: text(row[6]), cards: row[7].map(text), kernels: row[8], fallbacks: row[9].map(text), cause: row[10],
  message: text(row[11]), duration: row[12], command: row[13], caseCount: row[14], cases: row[15].map(readCase),
  deviceSeconds: row[16], peakMemory: row[17], rare: row[18] || {},
})).sort((a, b) => b.severity - a.severity);
const hasFailed = (test) => test.fails && test.outcome !== "not-run";
const lacksKernel = (test) => test.outcome === "pass" && test.kernels === 0;
const sideOf = (test) => (test.backend ? `compiled with ${test.backend}` : "eager");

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

const isOutside = (test, side) => test.outcome !== "pass" && worstCase(test, side)?.share > 1;

const mark = (kind) => el("span", { class: `mark ${kind}`, "aria-hidden": "true" }, MARKS[kind]);
const badge = (kind) => [mark(kind), " ", MARK_NAMES[kind] ?? kind];
const badgeOf = (test) => badge(lacksKernel(test) ? "no-kernel" : test.outcome);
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
  const makeRow = (item) => el("tr", {}, columns.map(([title, kind, cell]) =>
    el("td", { class: kind, "data-title": title }, cell(item))));
  return growing(el("table", {}, head), items, first, makeRow);
}
