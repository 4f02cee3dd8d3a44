// Builds elements. A string always becomes a text node, never markup.

const SVG_TAGS = new Set(['svg', 'path']);

// h('a.button', {href}, 'text') makes an element. Children may be nested in arrays, and those that are false or absent are left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const element = SVG_TAGS.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  const { class: more, value, ...attributes } = children[0]?.constructor === Object ? children.shift() : {};
  if (more) classes.push(more);
  if (classes.length) element.setAttribute('class', classes.join(' '));
  for (const [name, given] of Object.entries(attributes)) {
    if (name.startsWith('on')) element[name] = given;
    else if (given !== false && given != null) element.setAttribute(name, given === true ? '' : given);
  }
  element.append(...present(children));
  if (value != null) element.value = value;
  return element;
}

const present = children => children.flat(Infinity).filter(child => child || child === 0);

export const fill = (element, ...children) => element.replaceChildren(...present(children));

// patch is fill for what is drawn again and again: it changes only what differs, so that focus and selections stay.
export function patch(element, ...children) {
  const old = [...element.childNodes];
  const fresh = present(children).map(child => (child instanceof Node ? child : new Text(child)));
  fresh.forEach((next, i) => {
    const node = old[i];
    if (!node) element.append(next);
    else if (node.nodeName !== next.nodeName) node.replaceWith(next);
    else if (node instanceof Text) node.data === next.data || (node.data = next.data);
    else {
      for (const name of node.getAttributeNames()) next.hasAttribute(name) || node.removeAttribute(name);
      for (const { name, value } of next.attributes) node.getAttribute(name) === value || node.setAttribute(name, value);
      node.onclick = next.onclick;
      patch(node, [...next.childNodes]);
    }
  });
  old.slice(fresh.length).forEach(node => node.remove());
}

export const link = (...parts) => '#/' + parts.map(encodeURIComponent).join('/');
