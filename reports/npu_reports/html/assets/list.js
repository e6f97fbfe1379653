// The list of tests. What it shows is kept in the address, so that reload, Back and a shared link give the same view.

const FAILING = "any failure";
const KERNELS = { "no generated kernel": (test) => test.kernels === 0, "a generated kernel": (test) => test.kernels > 0 };
const FILTERS = {
  outcome: (test, value) => (value === FAILING ? hasFailed(test) : test.outcome === value),
  ...Object.fromEntries(["operator", "dtype", "backend", "suite"].map((name) =>
    [name, (test, value) => test[name] === value])),
  kernels: (test, value) => Object.hasOwn(KERNELS, value) && KERNELS[value](test),
  // These have no control of their own. Other sections set them.
  cause: (test, value) => test.cause === value - 1,
  card: (test, value) => test.cards.includes(value),
  side: (test, value) => sideOf(test) === value,
  outside: (test) => SIDES.some((side) => isOutside(test, side)),
};
const controls = { search: byId("search") };
let view = { test: [] };
let listed = null; // the address of the list that is drawn

function addressOf({ test = [], ...choices }) {
  const pairs = [...Object.entries(choices).filter(([, value]) => value), ...test.map((id) => ["test", id])];
  return `#${new URLSearchParams(pairs)}`;
}

function showAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const choices = Object.fromEntries(["search", ...Object.keys(FILTERS)].map((name) => [name, given.get(name) ?? ""]));
  view = { ...choices, test: given.getAll("test") };
  for (const [name, control] of Object.entries(controls)) if (control.value !== view[name]) control.value = view[name];
  if (listed !== addressOf(choices)) showList();
  listed = addressOf(choices);
  showDetail(view.test.length ? tests.filter((test) => view.test.includes(test.id)) : []);
}

function go(next, replace = false) {
  history[replace ? "replaceState" : "pushState"](null, "", addressOf(next));
  showAddress();
}

function focusList() {
  byId("tests").scrollIntoView();
  byId("list").focus({ preventScroll: true });
}

function choose(choices) {
  go(choices);
  focusList();
}

const openTests = (group) => go({ ...view, test: group.map((test) => test.id) });
const causeLink = (number) => link(data.causes[number].summary, () => choose({ cause: number + 1 }));

function nameOfChoice(name) {
  if (name === "cause") return data.causes[view.cause - 1]?.summary ?? "a cause that this report does not have";
  return { card: `card ${view.card}`, outside: "outside the bound" }[name] ?? view[name];
}

function showList() {
  const chosen = Object.keys(FILTERS).filter((name) => view[name]);
  const found = search(view.search).filter((test) => chosen.every((name) => FILTERS[name](test, view[name])));
  const label = chosen.length ? `: ${chosen.map(nameOfChoice).join(", ")}` : "";
  byId("matching").replaceChildren(el("span", {},
    `${count(found.length)} of ${count(tests.length)} tests${label}. `,
    (label || view.search) && link("Show all", () => choose({}))));
  byId("list").replaceChildren(table([
    ["Outcome", "tight", badgeOf],
    ["Test", "text", (test) => [
      link(test.id, () => openTests([test])),
      test.rare.unverified && " (unverified)",
      test.rare.device === "not used" && " (device not used)",
      el("div", { class: "sub" }, test.message.slice(0, 500)),
    ]],
    ["Seconds", "number wide", (test) => test.duration],
  ], found, 25));
}

function drawFilters() {
  const kernels = tests.some((test) => test.kernels !== null) ? Object.keys(KERNELS) : [];
  const offered = { ...valuesOf, outcome: [FAILING, ...valuesOf.outcome], kernels };
  for (const name of ["outcome", "operator", "dtype", "backend", "suite", "kernels"]) {
    const onchange = () => go({ ...view, [name]: controls[name].value });
    controls[name] = el("select", { id: `filter-${name}`, "aria-label": name, autocomplete: "off", onchange },
      el("option", { value: "" }, name === "kernels" ? "any kernels" : `every ${name}`),
      offered[name].map((value) => el("option", { value }, value)));
    if (offered[name].length) byId("filters").append(controls[name]);
  }
  // One search is one step back, however many letters it has.
  controls.search.oninput = () => go({ ...view, search: controls.search.value }, Boolean(view.search));
  for (const button of byId("counts").children) {
    button.prepend(mark(button.dataset.outcome), " ");
    button.onclick = () => choose({ outcome: button.dataset.outcome });
  }
}
