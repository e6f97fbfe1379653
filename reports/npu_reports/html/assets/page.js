// The other sections, and the start. Each section returns what it holds, or nothing if the run has nothing for it.

function drawCauses(section) {
  const groups = groupBy(tests, (test) => (test.cause < 0 ? [] : [test.cause]));
  const causes = data.causes.map((cause, number) => ({ ...cause, number, tests: groups.get(number) }));
  section.firstElementChild.append(` (${count(causes.length)})`);
  const reach = (group) => [
    someOf(distinct(group, (test) => test.operator), 4),
    someOf(distinct(group, (test) => test.dtype), 4),
  ].filter(Boolean).join(" · ") || someOf(group.map((test) => test.id), 2);
  const outcomes = ({ tests: group }) =>
    [...new Set(group.map((test) => test.outcome))].map((outcome) => el("div", {}, badge(outcome)));
  return causes.length && table([
    ["Tests", "number", (cause) => el("b", {}, count(cause.tests.length))],
    ["Outcome", "tight", outcomes],
    ["What they share", "text", (cause) => [
      causeLink(cause.number),
      el("div", { class: "sub" }, reach(cause.tests)),
    ]],
  ], causes, 6);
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
  const show = ({ name, group }) => (group[0].operator ? choose({ operator: name }) : openTests(group));
  return operators.length && table([
    ["Operator", "text", (operator) => [
      link(operator.name, () => show(operator)),
      operator.fallbacks.length && el("div", { class: "sub" }, `On the CPU: ${someOf(operator.fallbacks, 4)}`),
    ]],
    ...backends.map((backend) => [`With ${backend} kernels`, "number", generated(backend)]),
  ], operators, 10);
}

function drawCards() {
  const cards = [...groupBy(tests, (test) => test.cards)].sort(([a], [b]) => natural(a, b))
    .map(([name, group]) => ({ name, group, failed: group.filter(hasFailed) }));
  const breakdown = ({ failed }) => [...groupBy(failed, (test) => [test.outcome])]
    .map(([outcome, group]) => `${count(group.length)} ${outcome}`).join(", ");
  return cards.length && table([
    ["Card", "tight", (card) => link(card.name, () => choose({ card: card.name }))],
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
showAddress();
onpopstate = showAddress;
byId("skip").hidden = false;
byId("skip").onclick = focusList;
if (addressOf({ ...view, test: [] }) !== "#") byId("tests").scrollIntoView();
