"use strict";

const collator = new Intl.Collator("en", { numeric: true });

// Each row of a sortable table is a body of its own, so that its detail moves with it.
function sortBy(heading) {
  const table = heading.closest("table");
  const reversed = { ascending: "descending", descending: "ascending" };
  const order = reversed[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
  const sign = order === "ascending" ? 1 : -1;
  const rows = Array.from(table.tBodies, (body) => {
    const cell = body.rows[0].cells[heading.cellIndex];
    return { body, value: cell.dataset.value, text: cell.textContent };
  });
  rows.sort((a, b) => sign * (a.value ? a.value - b.value : collator.compare(a.text, b.text)));
  table.append(...rows.map((row) => row.body));
  table.querySelector("[aria-sort]").removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
}

for (const heading of document.querySelectorAll("th[data-first]")) {
  heading.addEventListener("click", () => sortBy(heading));
}

for (const button of document.querySelectorAll("button[aria-expanded]")) {
  button.closest("tr").addEventListener("click", () => {
    button.setAttribute("aria-expanded", button.getAttribute("aria-expanded") === "false");
  });
}

// Where scripts are blocked, as in a mail preview, every prompt stays open.
document.body.classList.add("scripted");
