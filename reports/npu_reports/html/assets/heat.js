// The map of operators by dtype.

const DTYPE_ORDER = ["float", "bfloat", "complex", "int", "uint", "bool"];

function cellKind(group, side) {
  if (group[0].outcome !== "pass") return group[0].outcome;
  if (group.some(lacksKernel)) return "no-kernel";
  return group.some((test) => worstCase(test, side)?.share > 0.5) ? "near" : "pass";
}

function openCell(cell) {
  if (cell.length <= 8) openTests(cell);
  else choose({ operator: cell[0].operator, dtype: cell[0].dtype, side: sideOf(cell[0]) });
}

// The whole map is one stop for the Tab key, and the arrow keys move inside it.
function moveByArrow(event) {
  const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  const cell = event.target.closest("td");
  if (down === undefined || !cell) return;
  event.preventDefault();
  const { rows } = event.currentTarget;
  let [row, column] = [cell.parentElement.rowIndex + down, cell.cellIndex + right];
  for (; rows[row]?.cells[column]; row += down, column += right) {
    const next = rows[row].cells[column].querySelector("button");
    if (next) {
      event.currentTarget.querySelector("[tabindex='0']").tabIndex = -1;
      next.tabIndex = 0;
      return next.focus();
    }
  }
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
      const attributes = { class: `mark ${kind}`, title, "aria-label": title, tabindex: -1, onclick: () => openCell(cell) };
      return el("td", {}, el("button", attributes, MARKS[kind]));
    })));
  }
  for (const test of own) kinds.add(test.outcome);
  const map = growing(el("table", { class: "heat", onkeydown: moveByArrow }, head), operators, 14, makeRow);
  map.querySelector("td button").tabIndex = 0;
  return [backend && el("h3", {}, backend), map];
}

function drawHeat() {
  const placed = tests.filter((test) => test.operator && test.dtype);
  if (!placed.length) return null;
  const backends = distinct(placed, (test) => test.backend);
  const kinds = new Set(["pass", "near", ...(backends.length ? ["no-kernel"] : [])]);
  const maps = (backends.length ? backends : [""]).map((backend) => heatMap(backend, placed, kinds));
  const legend = [...kinds].map((kind) => el("span", {}, badge(kind)));
  return [el("div", { class: "legend" }, legend, el("span", {}, "blank: no such test was selected")), maps];
}
