// Light and dark.

function switchTheme() {
  const { dataset } = document.documentElement;
  let dark = matchMedia("(prefers-color-scheme: dark)").matches;
  if (dataset.theme) dark = dataset.theme === "dark";
  dataset.theme = dark ? "light" : "dark";
  if (source.live) localStorage.setItem("theme", dataset.theme);
}

if (source.live) document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
document.getElementById("theme").addEventListener("click", switchTheme);
