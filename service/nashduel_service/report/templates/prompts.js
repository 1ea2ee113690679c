// The list of an analysis's prompts. listing.py writes its data, and prompt.js draws an open prompt.

const PAGE_LENGTH = 25;
// The first prompt starts open, unless drawing it would delay the page.
const WIDEST_OPEN = 64;
const NO_WINNER = { cycle: "none: a cycle", tie: "none: a tie", gap: "none: pairs never compared" };
const FILTERS = {
  "All prompts": () => true,
  "Misfit beyond chance": (prompt) => prompt.real,
  "With a cycle": (prompt) => prompt.has_cycle,
  "With a winner": (prompt) => prompt.winner >= 0,
  "With a winner that the reward model misses": (prompt) => prompt.missed,
  "Without a winner": (prompt) => prompt.winner < 0,
  "Without a winner: a cycle at the top": (prompt) => prompt.no_winner === "cycle",
  "Without a winner: a tie": (prompt) => prompt.no_winner === "tie",
  "Without a winner: pairs never compared": (prompt) => prompt.no_winner === "gap",
};

const byId = (id) => document.getElementById(id);
const fourFigures = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 }).format;
const onePlace = new Intl.NumberFormat("en", { maximumFractionDigits: 1 }).format;
const amount = (count) => (count < 1 ? String(Number(count.toPrecision(2))) : onePlace(count));

/** One object a prompt, from the most misfit down. */
async function unpack(holder) {
  const packed = atob(holder.textContent);
  holder.remove();
  const bytes = new Uint8Array(packed.length);
  for (let k = 0; k < packed.length; k++) bytes[k] = packed.charCodeAt(k);
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const columns = Object.entries(await new Response(json).json());
  return columns[0][1].map((_, place) => {
    const prompt = { place };
    for (const [name, values] of columns) prompt[name] = values[place];
    const winner = prompt.missed ? "yes, but the reward model misses it" : "yes";
    prompt.outcome = prompt.winner < 0 ? (NO_WINNER[prompt.no_winner] ?? "none") : winner;
    return prompt;
  });
}

/** Whether a prompt holds a phrase, in any case and with any spacing. */
function searchFor(phrase) {
  const words = phrase.split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  const pattern = new RegExp(words.join("\\s+"), "i");
  const holds = (text) => text !== null && pattern.test(text);
  return ({ name, text, openings, texts, authors }) =>
    holds(name) || holds(text) || [openings, texts, authors].some((list) => list?.some(holds));
}

function comparison(key, sign) {
  if (key === "name" || key === "outcome") return (a, b) => sign * collator.compare(a[key], b[key]);
  // The misfits are rounded, and their places are exact.
  if (key === "misfit") return (a, b) => sign * (b.place - a.place);
  return (a, b) => sign * (a[key] - b[key]) || a.place - b.place;
}

function promptRows(prompt, opened) {
  const cell = (kind, ...content) => element("td", { class: kind }, ...content);
  const name = element("bdi", {}, withoutControls(prompt.name));
  const opener = element("button", { type: "button", "aria-expanded": false }, name);
  const chance = prompt.real ? "beyond chance" : "within chance";
  const row = element(
    "tr",
    {},
    cell("number wide rest", amount(prompt.index)),
    element("th", { scope: "row" }, opener),
    cell("number", fourFigures(prompt.misfit), prompt.real !== null && element("small", {}, chance)),
    cell("number", prompt.votes === null ? "–" : amount(prompt.votes)),
    cell("number wide", amount(prompt.size)),
    cell("number wide", amount(prompt.triples)),
    cell("words", prompt.outcome),
  );
  const body = element("tbody", {}, row);

  function show(open) {
    opener.setAttribute("aria-expanded", open);
    opened[open ? "add" : "delete"](prompt);
    body.rows[1]?.remove();
    if (open) body.append(element("tr", { class: "detail" }, element("td", { colspan: 7 }, detail(prompt))));
  }

  row.addEventListener("click", () => show(!opened.has(prompt)));
  show(opened.has(prompt));
  return body;
}

function listPrompts(prompts) {
  const table = byId("listed").querySelector("table");
  const opened = new Set(prompts.slice(0, 1).filter((prompt) => prompt.size <= WIDEST_OPEN));
  let found, start;

  function showPage(first) {
    start = first;
    const page = found.slice(start, start + PAGE_LENGTH);
    for (const body of [...table.tBodies]) body.remove();
    table.append(...page.map((prompt) => promptRows(prompt, opened)));
    const range = `${amount(start + 1)}–${amount(start + page.length)} of ${amount(found.length)}`;
    byId("position").value = found.length ? range : "No prompt matches";
    byId("previous").disabled = start === 0;
    byId("next").disabled = start + PAGE_LENGTH >= found.length;
  }

  function select() {
    const phrase = byId("search").value.trim();
    const least = Number(byId("least").value);
    found = prompts.filter(FILTERS[byId("filter").value]).filter((prompt) => prompt.votes >= least);
    if (phrase) {
      // A search for "100" lists the prompt of that name before "1001".
      found = found.filter(searchFor(phrase));
      found.sort((a, b) => (b.name === phrase) - (a.name === phrase));
    }
    showPage(0);
  }

  function turn(pages) {
    showPage(start + pages * PAGE_LENGTH);
    if (table.getBoundingClientRect().top < 0) table.scrollIntoView();
  }

  for (const [label, passes] of Object.entries(FILTERS)) {
    const count = prompts.filter(passes).length;
    if (count) byId("filter").append(new Option(`${label} (${amount(count)})`, label));
  }
  for (const heading of table.querySelectorAll("th[data-key]")) {
    heading.addEventListener("click", () => {
      prompts.sort(comparison(heading.dataset.key, chooseHeading(heading)));
      select();
    });
  }
  for (const id of ["search", "filter", "least"]) byId(id).addEventListener("input", select);
  byId("previous").addEventListener("click", () => turn(-1));
  byId("next").addEventListener("click", () => turn(1));
  select();
  byId("unlisted").remove();
  byId("listed").hidden = false;
}

if (byId("data")) unpack(byId("data")).then(listPrompts);
