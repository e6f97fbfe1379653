// Each test's worst error as a share of its bound. Absolute errors would put all tiny ones in one place.

const SHAPES = { eager: "m-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0", compiled: "m0-4l3.5 6.5h-7z", outside: "m-4-4l8 8m0-8l-8 8" };
const [LOWEST_POWER, HIGHEST_POWER] = [-3, 6];

// A logarithmic axis, with a place for zero before it and for infinity and NaN after it.
function shareAxis(points, bottom, top) {
  const high = points.some((point) => point.kind === "outside") ? HIGHEST_POWER : 1;
  const atPower = (power) => bottom - 24 - ((power - LOWEST_POWER) / (high - LOWEST_POWER)) * (bottom - top - 48);
  const ticks = [[bottom, "0"], [top, "∞, NaN"]];
  for (let power = LOWEST_POWER; power <= high; power++) ticks.push([atPower(power), power ? `1e${power}` : "1"]);
  const within = (power) => Math.min(Math.max(power, LOWEST_POWER), high);
  return { ticks, at: (share) => (share <= 0 ? bottom : share < Infinity ? atPower(within(Math.log10(share))) : top) };
}

function drawPlot(section) {
  const points = tests.flatMap((test) => SIDES.map((side) =>
    ({ test, share: worstCase(test, side)?.share, kind: isOutside(test, side) ? "outside" : side })))
    .filter((point) => point.share !== undefined);
  if (!points.length) return null;
  const [width, height] = [Math.max(section.firstElementChild.clientWidth, 300), 340];
  const [left, right, top, bottom] = [62, width - 10, 10, height - 30];
  const y = shareAxis(points, bottom, top);
  // The few errors outside their bound get the whole width, as the others do, so that each can be clicked.
  const outside = points.filter((point) => point.kind === "outside");
  const rank = new Map(valuesOf.operator.map((name, position) => [name, position]));
  for (const row of [outside, points.filter((point) => point.kind !== "outside")]) {
    row.sort((a, b) => (rank.get(a.test.operator) ?? -1) - (rank.get(b.test.operator) ?? -1));
    row.forEach((point, position) => {
      point.x = Math.round(left + ((position + 0.5) / row.length) * (right - left));
      point.y = Math.round(y.at(point.share));
    });
  }
  const spotOf = ({ kind, x, y }) => (kind === "outside" ? `${x} ${y}` : `${kind} ${x >> 2} ${y >> 2}`);
  const marks = [...new Map(points.map((point) => [spotOf(point), point])).values()];
  const picture = svg("svg", {
    viewBox: `0 0 ${width} ${height}`, role: "img",
    "aria-label": `${count(points.length)} errors, of which ${count(outside.length)} are outside their bound`,
  },
  svg("path", { class: "grid", d: y.ticks.map(([at]) => `M${left} ${at}H${right}`).join("") }),
  y.ticks.map(([at, label]) => svg("text", { x: left - 9, y: at + 4, "text-anchor": "end" }, label)),
  svg("text", { x: (left + right) / 2, y: height - 6, "text-anchor": "middle" }, "tests, in the order of their operators"),
  svg("text", { transform: `translate(11 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, "error / bound"),
  svg("path", { class: "limit", d: `M${left} ${y.at(1)}H${right}` }),
  Object.entries(SHAPES).map(([kind, shape]) => svg("path", {
    class: kind, d: marks.filter((point) => point.kind === kind).map((point) => `M${point.x} ${point.y}${shape}`).join(""),
  })));
  picture.onclick = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
    const distance = (point) => Math.hypot(point.x - at.x, point.y - at.y);
    const nearest = marks.reduce((best, point) => (distance(point) < distance(best) ? point : best));
    if (distance(nearest) < 14) openTests([nearest.test]);
  };
  const key = (kind, symbol, label) => el("span", {}, el("b", { class: kind }, symbol), " ", label);
  const listOutside = link(`outside the bound (${count(outside.length)})`, () => choose({ outside: "yes" }));
  return [picture, el("div", { class: "legend" },
    key("eager", "○", "eager"), key("compiled", "△", "compiled"), outside.length && key("outside", "✕", listOutside))];
}
