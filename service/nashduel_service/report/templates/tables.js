"use strict";

const collator = new Intl.Collator("en", { numeric: true });

/** An element. A child that is a string becomes text, and never markup. */
function element(tag, attributes, ...children) {
  const drawn = ["svg", "marker", "path", "line", "circle", "text"].includes(tag);
  const made = document.createElementNS(`http://www.w3.org/${drawn ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children.filter((child) => child !== null && child !== false));
  return made;
}

function button(label, act) {
  const made = element("button", { type: "button", class: "action" }, label);
  made.addEventListener("click", act);
  return made;
}

/** Mark a heading as the one that sorts, or reverse it. Returns 1 for ascending, and else -1. */
function chooseHeading(heading) {
  const reversed = { ascending: "descending", descending: "ascending" };
  const order = reversed[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
  heading.closest("tr").querySelector("[aria-sort]")?.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  return order === "ascending" ? 1 : -1;
}

/** Each row is a body of its own, so that its detail moves with it. */
function sortBy(heading) {
  const table = heading.closest("table");
  const sign = chooseHeading(heading);
  const rows = Array.from(table.tBodies, (body) => {
    const cell = body.rows[0].cells[heading.cellIndex];
    return { body, value: cell.dataset.value, text: (cell.querySelector("bdi") ?? cell).textContent };
  });
  rows.sort((a, b) => sign * (a.value ? a.value - b.value : collator.compare(a.text, b.text)));
  table.append(...rows.map((row) => row.body));
  table.dispatchEvent(new Event("sorted"));
}

/** A long table shows its first `data-rows` rows, and searches and sorts all of them. */
function shortenTable(table) {
  const limit = Number(table.dataset.rows);
  const leading = Array.from(table.tBodies).slice(0, limit);
  const search = element("input", { type: "search", dir: "auto" });
  const position = element("output", {});
  let showsAll = false;
  const toggle = button("", () => {
    showsAll = !showsAll;
    update();
  });

  function update() {
    const wanted = search.value.trim().toLowerCase();
    const holds = (name) => name.textContent.toLowerCase().includes(wanted);
    let found = 0;
    for (const body of table.tBodies) {
      const matches = !wanted || Array.from(body.querySelectorAll("bdi")).some(holds);
      found += matches;
      body.hidden = !matches || (!showsAll && found > limit);
    }
    const shown = showsAll ? found : Math.min(found, limit);
    table.classList.toggle("leading", leading.filter((body) => !body.hidden).length === shown);
    position.value = `Showing ${shown.toLocaleString("en")} of ${found.toLocaleString("en")}`;
    toggle.textContent = showsAll ? "Show fewer" : "Show all";
    toggle.hidden = found <= limit;
  }

  if (table.tBodies.length <= limit) return;
  table.before(element("div", { class: "controls" }, element("label", {}, "Search names ", search)));
  table.after(element("div", { class: "pager" }, position, toggle));
  search.addEventListener("input", update);
  table.addEventListener("sorted", update);
  update();
}

for (const heading of document.querySelectorAll(".sortable th[data-first]")) {
  heading.addEventListener("click", () => sortBy(heading));
}
document.querySelectorAll("table[data-rows]").forEach(shortenTable);

for (const opener of document.querySelectorAll("button[aria-expanded]")) {
  opener.closest("tr").addEventListener("click", () => {
    opener.setAttribute("aria-expanded", opener.getAttribute("aria-expanded") === "false");
  });
}

// Where scripts are blocked, as in a mail preview, every row and its detail stay in view.
document.body.classList.add("scripted");
