// Showing a stored text, with what was sought in it marked.

const BEGINNING = { characters: 500, lines: 6 };
const AROUND_A_MATCH = { before: 80, after: 160 };
const MOST_MARKS = 200;
// What may lie between two words of a match: spacing, the escapes of JSON, and a terminal's colours.
const BETWEEN_WORDS = String.raw`(?:\s|\\[ntr]?|\x1b\[[0-9;]*m)*`;

/** Where a text holds what was sought, as [start, stop]: the whole string if it is there, or else its words. */
function placesOf(sought, text) {
  const string = sought.trim().replace(/^["“]([^"“”]*)["”]$/, "$1");
  const pieces = string.match(/[\p{L}\p{M}\p{N}]+|[^\s\\]/gu) ?? [];
  const whole = pieces.map((piece) => piece.replace(/[$()*+.?[\]^{|}]/, "\\$&")).join(BETWEEN_WORDS);
  const words = string.match(/[\p{L}\p{M}\p{N}]{3,}/gu) ?? [];
  const notInAWord = String.raw`(?<![\p{L}\p{N}])${whole}(?![\p{L}\p{N}])`;
  if (!whole) return [];
  for (const pattern of [notInAWord, whole, words.join("|")].filter(Boolean)) {
    const found = [...text.matchAll(new RegExp(pattern, "giu"))].slice(0, MOST_MARKS);
    if (found.length) return found.map((match) => [match.index, match.index + match[0].length]);
  }
  return [];
}

/** The text from `first` to `last`, with a mark at each of the places that lie inside. */
function marked(text, places, first = 0, last = text.length) {
  const pieces = [];
  let done = first;
  for (const [start, stop] of places.filter(([, stop]) => stop <= last)) {
    pieces.push(text.slice(done, start), h("mark", text.slice(start, stop)));
    done = stop;
  }
  return [...pieces, text.slice(done, last)];
}

/** A few lines around the first match. */
function snippet(stored, sought) {
  const text = stored.replace(/\x1b\[[0-9;]*m/g, ""); // a terminal's colours
  const places = placesOf(sought, text);
  const [start, stop] = places[0] ?? [0, 0];
  const first = Math.max(0, start - AROUND_A_MATCH.before);
  const last = stop + AROUND_A_MATCH.after;
  return h("p.match", first > 0 && "… ", marked(text, places, first, last), last < text.length && " …");
}

/** A text that shows its beginning, and the rest when asked. With `sought`, it opens whole, at the first match. */
function prose({ rest, text, length = text.length }, sought) {
  if (!text) return [h("p.quiet", "No text.")];
  const beginning = text.replace(/^\s*\n/, "").slice(0, BEGINNING.characters).split("\n", BEGINNING.lines).join("\n");
  const cut = text.length > beginning.length + 80;
  const element = h("pre", cut ? `${beginning.trimEnd()} …` : text);
  const more = h("button.more", { type: "button", onclick: expand }, `Show all ${count(length)} characters`);

  async function wholeText() {
    if (!rest) return text;
    return source.ask("text", { id: rest }).catch((error) => error.message);
  }
  async function expand() {
    more.remove();
    fill(element, { tabindex: -1 }, []).focus({ preventScroll: true });
    element.textContent = await wholeText();
  }
  async function showMatches() {
    const whole = await wholeText();
    const places = placesOf(sought, whole);
    if (!places.length) return;
    more.remove();
    put(element, marked(whole, places));
    requestAnimationFrame(() => element.querySelector("mark").scrollIntoView({ block: "center" }));
  }
  if (sought) showMatches();
  return [element, cut && more];
}
