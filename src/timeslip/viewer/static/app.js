// Showing the page that the address names, and passing keys to it.

const main = document.getElementById("main");
const connection = new Connection();
const places = new Places();
let page = null;
let behind = false; // whether the address names something that could not be loaded yet

function entitle(text) {
  document.getElementById("title").textContent = text;
  document.title = text ? `${text.slice(0, 60)} · timeslip` : "timeslip";
}

function showError(error) {
  if (isPassing(error)) {
    connection.lose(error);
    return;
  }
  page = null;
  entitle("");
  const label = source.live ? "All conversations" : "Back to the start";
  const back = h("p", h("a", { href: "#/", onclick: () => setTimeout(route) }, label));
  put(main, h(".listing", fill(failure(error), {}, [back])));
}

async function route() {
  const address = location.hash;
  behind = false;
  try {
    const { reference, panel, query, segment } = readAddress();
    const Page = !reference && source.live ? ListPage : ConversationPage;
    if (!(page instanceof Page)) {
      page = new Page();
      main.scrollTop = 0;
    }
    await page.show(reference || source.head, panel, query, segment);
  } catch (error) {
    if (address !== location.hash) return;
    behind = isPassing(error);
    showError(error);
  }
}

addEventListener("hashchange", () => {
  places.turn(page?.readingPlace?.());
  route();
});
addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || event.target.matches("input, select")) return;
  const keys = ["ArrowLeft", "ArrowRight", "b"];
  if (!event.target.closest(".detail")) keys.push("ArrowUp", "ArrowDown", "Home", "End"); // there they scroll
  if (event.key === "/") main.querySelector("input")?.focus();
  else if (page instanceof ConversationPage && keys.includes(event.key)) page.press(event.key);
  else return;
  event.preventDefault();
});
places.turn();
route().then(() => connection.watch());
