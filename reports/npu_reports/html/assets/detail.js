// The dialog that describes one test, or the few tests of a cell.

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
  const isCompiled = test.cases.some((entry) => entry.compiled !== null || entry.kernels !== null);
  const error = (side) => (entry) => {
    const outside = shareOfBound(entry[side], entry.bound) > 1;
    return el("span", { class: outside ? "outside" : "" }, (outside ? "✕ " : "") + figure(entry[side]));
  };
  const name = (entry) => [entry.name, entry.element && el("div", { class: "sub" }, `worst element ${entry.element}`)];
  const part = test.caseCount > test.cases.length ? ` (${test.cases.length} of ${count(test.caseCount)})` : "";
  return [el("h3", {}, `Cases, worst first${part}`), table([
    ["Case", "text", name],
    ["Eager error", "number", error("eager")],
    isCompiled && ["Compiled error", "number", error("compiled")],
    isCompiled && ["Difference", "number", (entry) => figure(entry.difference)],
    ["Bound", "number", (entry) => figure(entry.bound)],
    isCompiled && ["Kernels", "number", (entry) => String(entry.kernels ?? "–")],
  ].filter(Boolean), test.cases, innerWidth > 640 ? 8 : 2)];
}

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 3);
  return `${figure(bytes / 1024 ** power)} ${["bytes", "KiB", "MiB", "GiB"][power]}`;
}

function attachment(path) {
  const relative = "./" + path.split("/").map(encodeURIComponent).join("/");
  return el("li", {}, el("a", { href: relative }, path));
}

function describe(test, position) {
  const { details, output, observed, reason, notes, attachments, unverified } = test.rare;
  const facts = [
    ["outcome", test.outcome], ["observed", observed], ["backend", test.backend],
    ["card", test.cards.join(", ")], ["generated kernels", test.kernels === null ? "" : count(test.kernels)],
    ["device", test.rare.device], ["ran on the CPU", test.fallbacks.join(", ")], ["seconds", test.duration],
    ["seconds on the device", test.deviceSeconds !== null && figure(test.deviceSeconds)],
    ["peak device memory", test.peakMemory !== null && size(test.peakMemory)],
  ];
  return el("details", position ? {} : { open: "" },
    el("summary", {}, mark(lacksKernel(test) ? "no-kernel" : test.outcome), " ", el("h2", {}, test.id)),
    el("dl", { class: "facts" }, facts.map(([name, value]) =>
      value && el("div", {}, el("dt", {}, name), el("dd", {}, value)))),
    test.fails && el("p", { class: "hint" }, `${test.outcome}: ${data.outcomes[test.severity].meaning}`),
    test.message && el("p", {}, test.message),
    test.cause >= 0 && el("p", {}, el("b", {}, "Likely cause: "), causeLink(test.cause)),
    unverified && el("p", { class: "caution" }, el("b", {}, "Unverified. "), data.unverified),
    reason && el("p", {}, el("b", {}, "Listed because: "), text(reason)),
    caseTable(test),
    rerunBlock(test),
    attachments && [el("h3", {}, "Files"), el("ul", {}, attachments.map(attachment))],
    notes && [el("h3", {}, "Notes"), el("ul", {}, notes.map((note) => el("li", {}, text(note))))],
    details && [el("h3", {}, "Details"), el("pre", {}, details)],
    output && [el("h3", {}, "Output"), el("pre", {}, output)]);
}

function showDetail(group) {
  const dialog = byId("detail");
  if (!group.length) return dialog.close();
  const bar = el("div", { class: "top" },
    el("b", {}, group.length > 1 ? `${count(group.length)} tests` : badgeOf(group[0])),
    el("button", { class: "close", onclick: closeDetail }, "Close"));
  dialog.replaceChildren(el("div", {}, bar, group.map(describe)));
  if (!dialog.open) dialog.showModal();
}

const closeDetail = () => go({ ...view, test: [] });

byId("detail").oncancel = (event) => {
  event.preventDefault();
  closeDetail();
};
byId("detail").onclick = ({ currentTarget: dialog, target, clientX, clientY }) => {
  const box = dialog.getBoundingClientRect();
  const beside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
  if (target === dialog && beside) closeDetail();
};
