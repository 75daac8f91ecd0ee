// Building elements. Every string becomes a text node, so nothing that a model says is markup.

export function element(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "path"].includes(tag);
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) made.setAttribute(name, value === true ? "" : value);
  }
  made.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return made;
}

export const quiet = (...children) => element("p", { class: "quiet" }, children);
export const badge = (text, mood = "") => element("span", { class: `badge ${mood}` }, text);
export const button = (text, onclick) => element("button", { type: "button", onclick }, text);

export function card(title, children, extra = "") {
  return element("section", { class: `card ${extra}`, "aria-label": title }, element("h2", {}, title), children);
}

// Each of `panels` has a `title` and a `view`. The arrow keys move among them.
export function tabs(panels, onchange = () => {}) {
  const shown = element("div", { role: "tabpanel" });
  const buttons = panels.map((panel, index) =>
    element("button", { type: "button", role: "tab", onclick: () => choose(index, true) }, panel.title));
  const result = { view: [element("div", { role: "tablist", onkeydown }, buttons), shown] };

  function choose(index, notifies) {
    buttons.forEach((each, at) => {
      each.setAttribute("aria-selected", at === index);
      each.tabIndex = at === index ? 0 : -1;
    });
    result.chosen = panels[index];
    shown.replaceChildren(panels[index].view);
    if (notifies) onchange();
  }

  function onkeydown(event) {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    const index = (panels.indexOf(result.chosen) + step + panels.length) % panels.length;
    choose(index, true);
    buttons[index].focus();
  }

  choose(0, false);
  return result;
}

export function download(name, blob) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
}
