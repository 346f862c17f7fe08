// Stored text as a person reads it. The Request panel has it exactly.

// Colours and moves, links and titles, character sets, and a code that was cut short.
const TERMINAL_CODES = /\x1b(?:\[[0-9;:?]*[A-Za-z]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\([0-9A-Z]|(?:\[[0-9;:?]*)?(?=…?$))/g;
const ESCAPED_COLOURS = /(?<!\\)\\u001b\[[0-9;:?]*[A-Za-z]/g;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?$)|[{}[\],:]|[^"{}[\],:]+/gsy;
const OBJECT_AHEAD = String.raw`(?=\{\s*["}])`;
const CALL_LAYOUTS = {
  lines: { after: "^", closing: ")", gap: "\n    ", arrow: "→ " },
  line: { after: "(?<!\\S)", closing: ")", gap: "  ", arrow: "→ " },
};
const SOURCE_OPENING = new RegExp(String.raw`(?<=^|; )[\w.:-]+ ${OBJECT_AHEAD}`, "g");
const SOURCE_LAYOUT = { closing: "", gap: "  ", arrow: "" };

/** Without a terminal's colours, and with each of its `calls` as a tool and its arguments. */
function readable(stored, calls = [], layout = "lines") {
  let text = stored.replace(TERMINAL_CODES, "");
  if (text.startsWith('{"')) text = text.replace(ESCAPED_COLOURS, ""); // elsewhere they are somebody's source code
  return withCallsLaidOut(text, callsIn(text, calls, CALL_LAYOUTS[layout].after), CALL_LAYOUTS[layout]);
}

/** A label that names the call behind a message. */
function readableSource(label) {
  const text = readable(label);
  return withCallsLaidOut(text, [...text.matchAll(SOURCE_OPENING)], SOURCE_LAYOUT);
}

/** Where the text has these calls, each given as its name and the beginning of its arguments. */
function callsIn(text, calls, after) {
  if (!calls.length) return [];
  const squeezed = (words) => words.replace(/\s+|…$/g, "");
  const names = calls.map(([name]) => name.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"));
  const openings = calls.map(([name, start]) => squeezed(`${name}(${start}`));
  function isCall({ 0: head, index }) {
    const found = squeezed(text.slice(index, index + head.length + 100));
    return openings.some((opening) => found.startsWith(opening) || opening.startsWith(found));
  }
  return [...text.matchAll(new RegExp(String.raw`${after}(?:${names.join("|")})\(${OBJECT_AHEAD}`, "gm"))].filter(isCall);
}

/** Each call is read only up to the next, so that broken arguments cannot swallow it. */
function withCallsLaidOut(text, heads, { closing, gap, arrow }) {
  let [shown, done] = ["", 0];
  for (const [at, { 0: head, index }] of heads.entries()) {
    const call = readArguments(text.slice(index + head.length, heads[at + 1]?.index), closing, gap);
    if (!call) continue;
    shown += `${text.slice(done, index)}${arrow}${head.slice(0, -1)}${call.words.replace(TERMINAL_CODES, "")}`;
    done = index + head.length + call.length;
  }
  return shown + text.slice(done);
}

/** Reads an object and then `closing`, which may be cut short. It goes by tokens, since parsing would round large numbers. */
function readArguments(text, closing, gap) {
  let [words, depth] = ["", 0];
  for (const { 0: token, index } of text.matchAll(JSON_TOKEN)) {
    if (token === "}" || token === "]") depth--;
    if (depth === 0 && index > 0) {
      return text.startsWith(closing, index + 1) && { words: words.trimEnd(), length: index + 1 + closing.length };
    }
    if (depth > 1) words += token;
    else if (index === 0 || token === ",") words += gap;
    else if (token === ":") words += ": ";
    else if (token[0] === '"') words += unquoted(token).replaceAll("\n", `${gap}  `);
    else words += token.trim();
    if (token === "{" || token === "[") depth++;
  }
  const isBroken = closing && text.trimEnd().endsWith(closing);
  return !isBroken && { words, length: text.length };
}

function unquoted(string) {
  const inside = string.replace(/\\(?:u[0-9a-f]{4}|["\\/bfnrt])|^"|"$/gi, (found) => {
    if (found === '"') return "";
    return /^\\[BFNRTU]/.test(found) ? found : JSON.parse(`"${found}"`);
  });
  return inside || '""';
}
