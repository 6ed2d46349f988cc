// What the theme lacks on a small screen, and readable search results.

/** Show an image over the page at its full size or the window's, until a tap or Escape. */
function enlarge(image) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.className = "enlarged";
  dialog.innerHTML = "<button autofocus>Close</button>";
  const { src, alt, naturalWidth, naturalHeight } = image;
  const fits = Math.min(innerWidth - 40, ((innerHeight - 80) * naturalWidth) / naturalHeight);
  dialog.append(Object.assign(new Image(), { src, alt, width: Math.max(naturalWidth, fits) }));
  dialog.onclick = () => dialog.close();
  dialog.onclose = () => dialog.remove();
  dialog.showModal();
  if (naturalWidth > innerWidth) dialog.firstChild.append(" (scroll sideways for the rest)");
}

/** Hold a table's row labels in place while its other columns scroll. */
function pinLabels(table) {
  const first = table.tBodies[0]?.rows[0];
  if (!first) return;
  const cells = [...table.querySelectorAll("th, td")];
  for (const cell of cells) cell.classList.remove("pinned");
  const label = first.querySelector("th:last-of-type") ?? first.cells[0];
  const edge = label.getBoundingClientRect().right;
  const origin = first.getBoundingClientRect().left;
  for (const [cell, box] of cells.map((c) => [c, c.getBoundingClientRect()])) {
    if (box.right > edge + 1) continue;
    cell.style.left = `${box.left - origin}px`;
    cell.classList.add("pinned");
  }
}

/** Say, below a box, that it scrolls, for as long as its content is too wide. */
function watchOverflow(box, content) {
  const cue = Object.assign(document.createElement("p"), {
    className: "scroll-cue",
    textContent: "scroll sideways →",
    ariaHidden: "true",
    hidden: true,
  });
  (box.closest("div.math") ?? box).after(cue);
  const observer = new ResizeObserver(() => {
    const width = content === box ? box.scrollWidth : content.offsetWidth;
    cue.hidden = width <= box.clientWidth + 1;
    box.tabIndex = cue.hidden ? -1 : 0;
    if (content.tBodies && !cue.hidden) pinLabels(content);
  });
  observer.observe(box);
  observer.observe(content);
}

/** Approximate TeX in plain text. HTML names most symbols as TeX does. */
function plainMath(tex) {
  const decoder = document.createElement("textarea");
  const symbol = (_, name) => {
    decoder.innerHTML = `&${name === "circ" ? "compfn" : name};`;
    if (decoder.value.length === 1) return decoder.value;
    return /^(log|ln|exp|min|max)$/.test(name) ? name : "";
  };
  return tex.replace(/\\([a-zA-Z]+)/g, symbol).replace(/\\.|[{}]/g, "");
}

/** Make search snippets from the prose, where Sphinx uses TeX and code as well. */
function tidySnippets() {
  const htmlToText = Search.htmlToText;
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    const article = page.querySelector("article");
    const clutter = "div.math, div.highlight, summary, .slider, .section-number";
    for (const node of article.querySelectorAll(clutter)) node.remove();
    for (const node of article.querySelectorAll(".math")) {
      node.textContent = plainMath(node.textContent);
    }
    return htmlToText(`<main role="main">${article.innerHTML}</main>`, anchor);
  };
}

/** Say, above an argument, whose it is, with links to the others of the same name. */
function labelArgument(name, namesakes) {
  const owner = (each) => each.closest("dl.py").firstElementChild.id.replace("metricrl.", "");
  const label = Object.assign(document.createElement("p"), { className: "found-in" });
  label.append(`In ${owner(name)}`);
  for (const [i, other] of namesakes.filter((each) => each !== name).entries()) {
    const link = Object.assign(document.createElement("a"), { href: `#${other.id}` });
    link.append(owner(other));
    label.append(i ? ", " : ". Also in ", link);
  }
  name.classList.add("found");
  name.parentElement.before(label);
}

/** A search for an argument links to the API's top. Go on to where it is defined. */
function findArgument() {
  const terms = localStorage.getItem("sphinx_highlight_terms")?.split(" ") ?? [];
  localStorage.removeItem("sphinx_highlight_terms");
  const names = [...document.querySelectorAll("dl.field-list strong")];
  const found = names.filter((name) => terms.includes(name.textContent.toLowerCase()));
  if (!found.length || location.hash) return;
  found.forEach((name, i) => (name.id = `found-${i}`));
  for (const name of found) {
    labelArgument(name, found.filter((other) => other.textContent === name.textContent));
  }
  found[0].scrollIntoView({ block: "center", behavior: "instant" });
}

document.addEventListener("DOMContentLoaded", async () => {
  if (!location.pathname.endsWith("search.html")) findArgument();
  if (typeof Search !== "undefined") {
    tidySnippets();
    // A heading that holds the whole query, as "Eq. 2", beats one that shares a word.
    Scorer.score = ([, , anchor, , score]) => score + (anchor ? 1 : 0);
  }

  for (const image of document.querySelectorAll("article img")) {
    Object.assign(image, { tabIndex: 0, title: "Enlarge" });
    image.onclick = () => enlarge(image);
    image.onkeydown = (event) => {
      if (event.key !== "Enter") return;
      event.preventDefault(); // or the same press would reach the Close button
      enlarge(image);
    };
  }

  // On a phone a caption begins with "tap to enlarge", which the style sheet adds.
  for (const caption of document.querySelectorAll("article figcaption")) {
    caption.onclick = (event) => {
      const image = caption.parentElement.querySelector("img:not([hidden])");
      if (image && event.target === caption) enlarge(image);
    };
  }

  for (const link of document.querySelectorAll("a.btn-download-source-button, a.btn-download-notebook-button")) {
    link.download = "";
  }

  // The phone's two drawers are dialogs, which the theme leaves open after a choice.
  document.addEventListener("click", (event) => {
    event.target.closest("dialog a[href]")?.closest("dialog").close();
  });

  for (const table of document.querySelectorAll("article table")) {
    const box = table.closest(".pst-scrollable-table-container, .text_html");
    if (box) watchOverflow(box, table);
  }
  for (const text of document.querySelectorAll("article .cell_output pre")) {
    watchOverflow(text, text);
  }
  await window.MathJax?.startup?.promise;
  for (const box of document.querySelectorAll("article div.math > mjx-container")) {
    watchOverflow(box, box.firstElementChild);
  }
});
