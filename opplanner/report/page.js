const form = document.querySelector("form");
const search = form.querySelector("[type=search]");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Filtering. The form holds all of its state, so that the browser restores it after Back.

const items = all("[data-status]").map((element) => ({
  element,
  ...element.dataset,
  text: (element.querySelector(".words") ?? element).textContent.toLowerCase(),
}));
const STATUSES = ["refuted", "unknown", "waived", "proved", "conditional"];
const hasStatus = (item, status) => item.status === status || (status === "proved" && item.status === "conditional");

// The whole name of a node, an output or a kind means just that. Other words may stand anywhere.
function matcher(query) {
  if (items.some((item) => item.node === query || item.part === query)) {
    return (item) => [item.node, item.part, item.output].includes(query);
  }
  const output = items.find((item) => item.output === query);
  if (output) return (item) => (item.output ? item === output : item.node === output.node);
  if (items.some((item) => item.kind === query)) {
    const nodes = new Set(items.filter((item) => item.kind === query).map((item) => item.node));
    return (item) => (item.kind ? item.kind === query : nodes.has(item.node));
  }
  if (query !== query.trim()) return matcher(query.trim());
  const words = query.toLowerCase().split(/\s+/);
  return (item) => words.every((word) => (STATUSES.includes(word) ? hasStatus(item, word) : item.text.includes(word)));
}

function filter() {
  const matches = search.value ? matcher(search.value) : () => true;
  const off = all("[type=checkbox]:not(:checked)", form).map((box) => box.value);
  // A node with nothing to prove goes with the proved ones.
  if (off.includes("proved")) off.push("plain");
  for (const item of items) item.element.classList.toggle("out", off.includes(item.status) || !matches(item));
  for (const note of all(".none")) note.hidden = note.parentElement.querySelector("[data-status]:not(.out, g)") !== null;
  const rows = all(".obligations [data-status]");
  const shown = rows.filter((row) => !row.classList.contains("out")).length;
  const isEmpty = items.length && items.every((item) => item.element.classList.contains("out"));
  form.querySelector("output").value = isEmpty ? "Nothing matches" : `${shown} of ${rows.length} obligations`;
  document.body.classList.toggle("filtered", Boolean(search.value || off.length));
}

function find(name) {
  const wasChosen = search.value === name;
  form.reset();
  search.value = wasChosen ? "" : name;
  filter();
  if (!wasChosen) document.querySelector(".obligations")?.closest("section").scrollIntoView();
}

// Derivations. All share one list of steps, and each is written out when it is opened.

const STEPS_AT_FIRST = 25;
let derivations;

function stepsBehind(goals) {
  const seen = new Set(goals);
  for (const number of seen) derivations.steps[number].premises.forEach((premise) => seen.add(premise));
  return [...seen].sort((a, b) => a - b);
}

function stepList(numbers) {
  const lines = (chosen) =>
    chosen.map((number) => {
      const { kind, node, statement, rules } = derivations.steps[number];
      const place = ["contract", "requirement"].includes(kind) ? `${node}: ` : "";
      const links = rules.flatMap((rule, at) => [at ? ", " : " ", make("a", { href: derivations.rules[rule] }, rule)]);
      return make("li", {}, make("code", {}, place + statement), ...links);
    });
  const list = make("ul", {}, ...lines(numbers.slice(-STEPS_AT_FIRST)));
  const earlier = numbers.slice(0, -STEPS_AT_FIRST);
  if (earlier.length) {
    const more = make("li", {}, make("button", { type: "button" }, `Show the ${earlier.length} before these`));
    more.firstChild.onclick = () => more.replaceWith(...lines(earlier));
    list.prepend(more);
  }
  return list;
}

function explain(details) {
  derivations ??= JSON.parse(document.querySelector("#derivations").textContent);
  const goals = details.dataset.goals.split(" ").map(Number);
  const headings = new Map(derivations.headings);
  const titleOf = (number) => (!goals.includes(number) && headings.get(derivations.steps[number].kind)) || "Steps";
  const numbers = stepsBehind(goals);
  for (const title of [...headings.values(), "Steps"]) {
    const group = numbers.filter((number) => titleOf(number) === title);
    if (group.length) details.append(make("h4", {}, title), stepList(group));
  }
}

async function copy(block, button) {
  getSelection().selectAllChildren(block);
  try {
    await navigator.clipboard.writeText(block.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: press Ctrl+C";
  }
}

// Controls are made here, so that a page without its script has none that are dead.

for (const element of all("[data-find]:not(.skyline *)")) {
  element.setAttribute("tabindex", 0);
  element.setAttribute("role", "button");
}
for (const block of all("pre.flags")) {
  const button = make("button", { type: "button", className: "copy", ariaLive: "polite" }, "Copy");
  button.onclick = () => copy(block, button);
  button.onblur = () => (button.textContent = "Copy");
  block.after(button);
}
for (const details of all("[data-goals]")) {
  details.hidden = false;
  details.addEventListener("toggle", () => explain(details), { once: true });
}
document.addEventListener("click", (event) => {
  const name = event.target.closest("[data-find]")?.dataset.find;
  if (name !== undefined) find(name);
});
document.addEventListener("keydown", (event) => {
  if (!["Enter", " "].includes(event.key) || !event.target.matches("[data-find]")) return;
  event.preventDefault();
  find(event.target.dataset.find);
});
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
form.querySelector("button").addEventListener("click", () => {
  form.reset();
  filter();
});
// A browser puts the fields back only after the page is shown, and tells no one.
addEventListener("pageshow", () => setTimeout(filter));
form.hidden = false;
filter();
