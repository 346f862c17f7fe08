// Showing a stored text, with what was sought in it marked.

const BEGINNING = { characters: 500, lines: 6 };
const AROUND_A_MATCH = { before: 80, after: 160 };
const MOST_MARKS = 200;
const BETWEEN_WORDS = String.raw`(?:\s|\\[ntr]?)*`; // spacing, and the escapes of JSON
const ENDINGS = /(?<=.{3})(?:ations?|ments?|ness|ing|ied|ies|ed|es|ly|[esy])$/;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}]{1,2}/gu;

/** A text without accents, ligatures or escaped letters, and where each of its characters began. */
function simplified(text) {
  const origins = [];
  let done = 0;
  const plain = text.replace(/\\u[0-9a-f]{4}|[^\0-\x7f]/giu, (found, at) => {
    const letter = found[0] === "\\" ? String.fromCharCode(parseInt(found.slice(2), 16)) : found;
    const simple = letter.normalize("NFKD").replace(/\p{M}/gu, "").normalize().toUpperCase().toLowerCase();
    while (done < at) origins.push(done++);
    for (let n = 0; n < simple.length; n++) origins.push(at);
    done += found.length;
    return simple;
  });
  while (done <= text.length) origins.push(done++);
  return { plain, origins };
}

/** From the strictest to the loosest. The search also matches other forms of a word, and the parts of a name. */
function patternsFor(sought) {
  const string = simplified(sought.trim().replace(/^["“]([^"“”]*)["”]$/, "$1")).plain;
  const pieces = string.match(/[\p{L}\p{N}]+|[^\s\\]/gu) ?? [];
  const whole = pieces.map((piece) => piece.replace(/[$()*+.?[\]^{|}]/, "\\$&")).join(BETWEEN_WORDS);
  if (!whole) return [];
  const alone = (pattern) => String.raw`(?<![\p{L}\p{N}])(?:${pattern})(?![\p{L}\p{N}])`;
  const words = string.replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2").toLowerCase().match(/\p{L}+|\p{N}+/gu) ?? [];
  const long = words.filter((word) => word.length > 2);
  const stems = long.map((word) => word.replace(ENDINGS, "").replace(/(?<=..)(\p{L})\1$/u, "$1"));
  const beginning = (starts) => starts.map((start) => String.raw`${start}\p{L}{0,8}`).join("|");
  return [
    alone(whole),
    whole,
    long.join("|"),
    beginning(stems),
    words.length > 0 && alone(words.join("|")),
    string.match(UNSPACED)?.join("|"),
    beginning(long.map((word) => [...word].slice(0, 3).join(""))),
  ].filter(Boolean);
}

/** Where a text holds what was sought, as [start, stop]: the whole string if it is there, or else its words. */
function placesOf(sought, text) {
  const { plain, origins } = simplified(text);
  for (const pattern of patternsFor(sought)) {
    const found = [...plain.matchAll(new RegExp(pattern, "giu"))].slice(0, MOST_MARKS);
    if (found.length) return found.map((match) => [origins[match.index], origins[match.index + match[0].length]]);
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
  const text = readable(stored);
  const places = placesOf(sought, text);
  const [start, stop] = places[0] ?? [0, 0];
  const first = Math.max(0, start - AROUND_A_MATCH.before);
  const last = stop + AROUND_A_MATCH.after;
  return h("p.match", first > 0 && "… ", marked(text, places, first, last), last < text.length && " …");
}

/** A text that shows its beginning, and the rest when asked. With `sought`, it opens whole, at the first match. */
function prose({ rest, calls, exact, text: stored, length = stored.length }, sought) {
  const shown = (text) => (exact ? text : readable(text, calls));
  const text = shown(stored);
  if (!text) return [h("p.quiet", "No text.")];
  const beginning = text.replace(/^\s*\n/, "").slice(0, BEGINNING.characters).split("\n", BEGINNING.lines).join("\n");
  const cut = rest || text.length > beginning.length + 80;
  const element = h("pre", cut ? `${beginning.trimEnd()} …` : text);
  const more = h("button.more", { type: "button", onclick: expand }, `Show all ${count(length)} characters`);

  async function wholeText() {
    if (!rest) return text;
    return source.ask("text", { id: rest }).then(shown, (error) => error.message);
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
