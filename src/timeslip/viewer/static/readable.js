// Stored text as a person reads it. The Request panel has it exactly.

const TERMINAL_CODES = /(?:\x1b|\\u001b)\[[0-9;?]*[A-Za-z]|\x1b(?:\[[0-9;?]*)?(?=…?$)/g;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*(?:"|\\?$)|[{}[\],:]|[^"{}[\],:]+/gsy;
const CALL_LAYOUTS = {
  lines: { opening: /^[\w.:-]+\((?=\{\s*["}])/gm, closing: ")", gap: "\n    " },
  line: { opening: /(?<!\S)[\w.:-]+\((?=\{\s*["}])/g, closing: ")", gap: "  " },
};
const SOURCE_LAYOUT = { opening: /(?<=^|; )[\w.:-]+ (?=\{\s*["}])/g, closing: "", gap: "  ", arrow: "" };

/** Without a terminal's colours, and in a reply with each call as its tool and its arguments. */
function readable(stored, kind, layout = "lines") {
  const text = stored.replace(TERMINAL_CODES, "");
  if (kind !== "assistant") return text;
  return withCallsLaidOut(text, CALL_LAYOUTS[layout]);
}

/** A label that names the call behind a message. */
function readableSource(label) {
  return withCallsLaidOut(readable(label), SOURCE_LAYOUT);
}

function withCallsLaidOut(text, { opening, closing, gap, arrow = "→ " }) {
  let [shown, done] = ["", 0];
  for (const { 0: head, index } of text.matchAll(opening)) {
    if (index < done) continue;
    const before = text.slice(done, index);
    const isCode = before.split("```").length % 2 === 0;
    const call = !isCode && readArguments(text.slice(index + head.length), closing, gap);
    if (!call) continue;
    shown += `${before}${arrow}${head.slice(0, -1)}${call.words}`;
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
  return { words, length: text.length };
}

function unquoted(string) {
  const inside = string.replace(/\\(?:u[0-9a-f]{4}|["\\/bfnrt])|^"|"$/gi, (found) => {
    if (found === '"') return "";
    return /^\\[BFNRTU]/.test(found) ? found : JSON.parse(`"${found}"`);
  });
  return inside || '""';
}
