// Showing a stored text.

const BEGINNING = { characters: 500, lines: 6 };

/** A text that shows its beginning, and the rest when asked. */
function prose({ rest, text, length = text.length }) {
  const beginning = text.slice(0, BEGINNING.characters).split("\n", BEGINNING.lines).join("\n");
  const cut = text.length > beginning.length + 80;
  const element = h("pre", cut ? `${beginning.trimEnd()} …` : text);
  async function expand(event) {
    event.target.remove();
    fill(element, { tabindex: -1 }, []).focus({ preventScroll: true });
    element.textContent = rest ? await source.ask("text", { id: rest }).catch((e) => e.message) : text;
  }
  const more = h("button.more", { type: "button", onclick: expand }, `Show all ${count(length)} characters`);
  return [text ? element : h("p.quiet", "No text."), cut && more];
}
