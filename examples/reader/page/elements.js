/** Making and finding the page's elements. Text always goes in as text, and never as markup. */

/** Returns the element with this id. */
export function byId(id) {
  return document.getElementById(id);
}

/** Returns a new element with these properties. Its children are elements or texts. */
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Sets an element's text, unless it has it already: a screen reader would read it out again. */
export function say(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}

/**
 * Makes a part of the page deaf to the second half of a double click, and to a held Enter key.
 * By then something else is under the pointer or has the focus, which the reader did not choose.
 */
export function ignoreRepeatedInput(part) {
  const ignoreIf = (isRepeat) => (event) => {
    if (!isRepeat(event)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  };
  const secondClick = ignoreIf((event) => event.detail > 1);
  const heldEnter = ignoreIf((event) => event.repeat && event.key === "Enter");
  part.addEventListener("click", secondClick, { capture: true });
  part.addEventListener("keydown", heldEnter, { capture: true });
}
