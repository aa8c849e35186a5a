const form = document.querySelector("form");
const search = form.querySelector("[type=search]");
const words = (element) => (element.querySelector(".words") ?? element).textContent.toLowerCase();
const items = [...document.querySelectorAll("[data-status]")].map((element) => [element, words(element)]);

function filter() {
  const wanted = search.value.toLowerCase().split(/\s+/);
  const off = [...form.querySelectorAll("[type=checkbox]:not(:checked)")].map((box) => box.value);
  // A node with nothing to prove goes with the proved ones.
  if (off.includes("proved")) off.push("plain");
  for (const [element, text] of items) {
    const matches = !off.includes(element.dataset.status) && wanted.every((word) => text.includes(word));
    element.classList.toggle("out", !matches);
  }
  const count = (selector) => document.querySelectorAll(`.obligations [data-status]${selector}`).length;
  form.querySelector("output").value = `${count(":not(.out)")} of ${count("")} obligations`;
}

form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", (event) => {
  const name = event.target.closest("[data-find]")?.dataset.find;
  if (name === undefined) return;
  search.value = search.value === name ? "" : name;
  filter();
  form.scrollIntoView({ block: "nearest" });
});
form.hidden = false;
filter();
