// An open prompt: its responses, what each objective would play, its heat map and its cycle.
// Every user's text is a block of its own, which no direction mark can reach out of.

const OBJECTIVES = ["RLHF", "Matching", "Nash"];
const FIRST_RESPONSES = 16;
const LONGEST_RING = 12;
const FEW_VOTES = 10;
const SHORT_NAME = 40;
const LONG_OPENING = 20;
const INVISIBLE = /[\s\p{Default_Ignorable_Code_Point}]/gu;

/** A, B, … Z, AA, AB, … */
const letter = (k) => (k < 26 ? "" : letter(Math.floor(k / 26) - 1)) + String.fromCharCode(65 + (k % 26));
/** Ties leave halves. */
const score = (votes) => amount(votes).replace(/^0\.5$|\.5$/, "½");
const hint = (...content) => element("p", { class: "hint" }, ...content);
const titled = (title, kind, ...content) => element("div", { class: kind }, element("h3", {}, title), ...content);

function percent(share) {
  if (share < 0) return "unknown";
  if (share > 0 && share < 0.01) return "<1%";
  return share > 0.99 && share < 1 ? ">99%" : `${Math.round(100 * share)}%`;
}

function withoutControls(text) {
  const picture = (control) => String.fromCharCode(0x2400 + control.charCodeAt(0));
  return text.replace(/[\x00-\x08\x0b\x0c\x0e-\x1f]/g, picture);
}

function spellOut(text) {
  const signs = { " ": "·", "\t": "→\t", "\n": "↵\n" };
  const code = (c) => `⟨U+${c.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`;
  return text.replace(INVISIBLE, (c) => signs[c] ?? code(c));
}

/** For each text, where it first differs from the one most like it; or -1 if that is plain to see. */
function firstDifferences(texts) {
  const order = [...texts.keys()].sort((a, b) => (texts[a] > texts[b]) - (texts[a] < texts[b]));
  const bare = texts.map((text) => text.normalize("NFKC").replace(INVISIBLE, ""));
  const seen = new Map();
  for (const text of bare) seen.set(text, (seen.get(text) ?? 0) + 1);
  const places = texts.map(() => -1);
  order.slice(1).forEach((b, k) => {
    const a = order[k];
    if (texts[a] === texts[b]) return;
    let place = 0;
    while (texts[a][place] === texts[b][place]) place++;
    if (texts[a].codePointAt(place - 1) > 0xffff) place--;
    for (const own of [a, b]) places[own] = Math.max(places[own], place);
  });
  return places.map((place, k) => (place >= LONG_OPENING || seen.get(bare[k]) > 1 ? place : -1));
}

/** A text with its spacing kept, and the word or the spacing at `place` marked. */
function textBlock(text, place = -1) {
  const block = element("div", { class: /^[ \t]+\S/m.test(text) ? "text code" : "text", dir: "auto" });
  if (place < 0) {
    block.append(text ? withoutControls(text) : element("i", { class: "rest" }, "empty"));
    return block;
  }
  const [differing] = text.slice(place).match(/^(\s{1,40}|\S{1,20}|)/u);
  const mark = element("mark", {}, withoutControls(spellOut(differing)) || "∎");
  const [before, after] = [text.slice(0, place), text.slice(place + differing.length)].map(withoutControls);
  block.append(before, mark, after);
  return block;
}

function shareCell(perMille, objective) {
  const filled = element("i", { style: `width:${Math.max(0, perMille / 10)}%` });
  const bar = element("span", { class: `bar ${objective.toLowerCase()}` }, filled);
  return element("td", { class: "share" }, percent(perMille / 1000), bar);
}

function responseTable(prompt, shown, keys, whole) {
  const texts = prompt.openings.map((opening, k) => (whole && prompt.texts?.[k]) || opening);
  const places = firstDifferences(texts);
  const counted = prompt.votes !== null;
  const heading = (label, kind) => element("th", { scope: "col", class: kind }, label);
  const head = [heading("Response", ""), counted && heading("Votes won", "share")];
  const rows = shown.map((k) =>
    element(
      "tr",
      {},
      element(
        "th",
        { scope: "row", class: "keyed" },
        element("b", { class: "key" }, keys[k]),
        textBlock(texts[k], places[k]),
        prompt.authors[k] !== null && element("small", { dir: "auto" }, withoutControls(prompt.authors[k])),
        k === prompt.winner && element("span", { class: "tag" }, "winner"),
      ),
      counted && element("td", { class: "share" }, `${score(prompt.won[k])} of ${amount(prompt.met[k])}`),
      ...OBJECTIVES.map((objective) => shareCell(prompt[objective][k], objective)),
    ),
  );
  const headings = element("tr", { class: "headings" }, ...head, ...OBJECTIVES.map((name) => heading(name, "share")));
  return [
    element("table", { class: "targets" }, headings, ...rows),
    shown.some((k) => places[k] >= 0) &&
      hint("Where responses look alike, a mark shows where they first differ: · is a space, and ∎ the end."),
  ];
}

/** How the row did against the column. A few votes are shown as they were cast, not as a share. */
function duel(prompt, row, column) {
  const [won, lost] = [prompt.wins[row * prompt.size + column], prompt.wins[column * prompt.size + row]];
  const votes = won + lost;
  const share = percent(won / votes);
  const outcome = won === lost ? "tie" : won > lost ? "win" : "loss";
  if (prompt.votes === null) return { votes, outcome, lead: Math.abs(won - lost) / votes, label: share };
  const lead = Math.abs(won - lost) / (votes + 2);
  if (votes < FEW_VOTES) return { votes, outcome, lead, label: `${score(won)}–${score(lost)}` };
  return { votes, outcome, lead, label: share, evidence: `of ${amount(votes)}` };
}

function heatMap(prompt, shown, keys) {
  if (!prompt.wins?.length) return [hint("The page has no room for this prompt’s heat map.")];
  const cycle = prompt.cycle ?? [];
  const beaten = new Map(cycle.map((k, place) => [k, cycle[(place + 1) % cycle.length]]));

  function cell(row, column) {
    if (row === column) return element("td", { class: "itself" });
    const { votes, outcome, lead, label, evidence } = duel(prompt, row, column);
    if (!votes) return element("td", {}, "·");
    const look = { class: outcome + (beaten.get(row) === column ? " outlined" : ""), style: `--lead:${lead}` };
    return element("td", look, label, evidence ? element("small", {}, evidence) : null);
  }

  const key = (k, scope) => element("th", { scope }, keys[k]);
  const rows = shown.map((row) => element("tr", {}, key(row, "row"), ...shown.map((k) => cell(row, k))));
  const head = element("tr", {}, element("td", {}), ...shown.map((k) => key(k, "col")));
  const meaning =
    prompt.votes === null
      ? "The probability that the row beats the column. It rests on no count of votes."
      : "The row against the column: votes won–lost, or from 10 votes the share won. A tie is half each.";
  return [
    element("div", { class: "scrolls", tabindex: 0 }, element("table", { class: "heat" }, head, ...rows)),
    hint(`${meaning} Bold is a majority, and a dot a pair never compared.`),
  ];
}

function ring(prompt, keys) {
  const { cycle } = prompt;
  const radius = Math.max(70, 12 * cycle.length);
  const at = (turns, distance) => {
    const angle = (2 * Math.PI * turns) / cycle.length;
    return { x: distance * Math.sin(angle), y: -distance * Math.cos(angle) };
  };
  const head = `head-${prompt.index}`;
  const arrowhead = { id: head, viewBox: "0 0 8 8", refX: 6, refY: 4, markerWidth: 5, markerHeight: 5, orient: "auto" };
  const links = cycle.flatMap((k, place) => {
    const [from, to] = [at(place, radius), at(place + 1, radius)];
    // The arrow stops clear of both nodes.
    const gap = 16 / Math.hypot(to.x - from.x, to.y - from.y);
    const [dx, dy] = [gap * (to.x - from.x), gap * (to.y - from.y)];
    const arrow = { x1: from.x + dx, y1: from.y + dy, x2: to.x - dx, y2: to.y - dy, "marker-end": `url(#${head})` };
    const beside = at(place + 0.5, radius * Math.cos(Math.PI / cycle.length) + 26);
    const { label, evidence } = prompt.wins?.length ? duel(prompt, k, cycle[(place + 1) % cycle.length]) : {};
    return [
      element("line", arrow),
      element("circle", { cx: from.x, cy: from.y, r: 12 }),
      element("text", { ...from, class: "node" }, keys[k]),
      element("text", beside, label ?? ""),
      element("text", { x: beside.x, y: beside.y + 12, class: "evidence" }, evidence ?? ""),
    ];
  });
  const reach = radius + 42;
  const box = { class: "cycle", viewBox: `${-reach} ${14 - reach} ${2 * reach} ${2 * reach - 14}`, "aria-hidden": true };
  return element("svg", box, element("marker", arrowhead, element("path", { d: "M0 0L8 4L0 8z" })), ...links);
}

function cycleFigure(prompt, keys) {
  const [first, ...rest] = [...prompt.cycle, prompt.cycle[0]].map((k) => keys[k]);
  const drawn = prompt.cycle.length <= LONGEST_RING;
  return titled(
    "A shortest cycle",
    drawn ? "" : "across",
    drawn && ring(prompt, keys),
    hint(`${first} beats ${rest.join(", which beats ")}. No rewards can put them in that order.`),
  );
}

/** The responses to show at first: all that Nash plays, the winner, the cycle and the top rewards. */
function firstShown(prompt, order) {
  const needed = new Set([order[0], ...order.filter((k) => prompt.Nash[k] > 0 || k === prompt.winner)]);
  for (const k of prompt.cycle ?? []) needed.add(k);
  for (const k of order) if (needed.size < FIRST_RESPONSES) needed.add(k);
  return order.filter((k) => needed.has(k));
}

function detail(prompt, view = { whole: false, everyResponse: false }) {
  const asked = prompt.text !== null && titled("The prompt", "across", textBlock(prompt.text));
  if (!prompt.openings) {
    return element("div", { class: "case" }, asked, hint("The page has no room for this prompt’s responses."));
  }
  const order = [...prompt.openings.keys()].sort((a, b) => prompt.rewards[b] - prompt.rewards[a]);
  const keys = [];
  order.forEach((k, place) => (keys[k] = letter(place)));
  const first = firstShown(prompt, order);
  const shown = view.everyResponse ? order : first;

  function toggle(name, more, less) {
    const control = button(view[name] ? less : more, () => {
      const next = detail(prompt, { ...view, [name]: !view[name] });
      made.replaceWith(next);
      next.querySelector(`[data-toggles=${name}]`).focus();
    });
    control.dataset.toggles = name;
    return control;
  }

  const hidden = order.length - first.length;
  const made = element(
    "div",
    { class: "case" },
    asked,
    titled(
      "What each objective would play",
      prompt.openings.some((text) => text.length > SHORT_NAME) ? "across" : "grows",
      ...responseTable(prompt, shown, keys, view.whole),
      prompt.missed && hint(`${keys[prompt.winner]} beats every other response, but the reward model favours another.`),
      prompt.texts === null && hint("The page has no room for these texts in full."),
      element(
        "div",
        { class: "pager" },
        prompt.texts?.some(Boolean) ? toggle("whole", "Show the whole texts", "Show the openings") : null,
        hidden > 0 && toggle("everyResponse", `Show ${amount(hidden)} more, which Nash never plays`, "Show fewer"),
      ),
    ),
    titled("Who beats whom", "", ...heatMap(prompt, shown, keys)),
    prompt.cycle !== null && cycleFigure(prompt, keys),
  );
  return made;
}
