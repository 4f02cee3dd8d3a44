// JSON that comes back as it was. JSON.parse rounds 64-bit integers and reorders keys that look
// like numbers, so here an object is a Map and a number keeps its digits.

export class Digits {
  constructor(text) { this.text = text; }
  toString() { return this.text; }
}

export function parse(text) {
  JSON.parse(text); // for its errors: what follows trusts the syntax
  const tokens = text.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]]|[^\s,:{}[\]"]+/g);
  const next = () => tokens.next().value[0];
  function value(token) {
    if (token === '{') {
      const map = new Map();
      while ((token = next()) !== '}') map.set(JSON.parse(token), value(next()));
      return map;
    }
    if (token === '[') {
      const list = [];
      while ((token = next()) !== ']') list.push(value(token));
      return list;
    }
    return /^[-\d]/.test(token) ? new Digits(token) : JSON.parse(token);
  }
  return value(next());
}

// stringify writes one line, or with a margin (such as '\n') a line for each member.
export function stringify(value, margin = '') {
  if (isScalar(value)) return value instanceof Digits ? value.text : JSON.stringify(value);
  const inner = margin && margin + '  ';
  const [open, close, members] = value instanceof Map
    ? ['{', '}', [...value].map(([name, member]) => `${JSON.stringify(name)}: ${stringify(member, inner)}`)]
    : ['[', ']', value.map(member => stringify(member, inner))];
  return members.length ? open + inner + members.join(',' + (inner || ' ')) + margin + close : open + close;
}

export const isScalar = value => !(value instanceof Map || Array.isArray(value));

// The members of the API's replies that hold what users wrote.
const EXACT = new Set(['definition', 'before', 'after', 'bundle', 'payload']);

// parseReply gives plain objects and numbers, but for those members.
export const parseReply = text => plain(parse(text));

function plain(value) {
  if (value instanceof Map) return Object.fromEntries([...value].map(([name, member]) => [name, EXACT.has(name) ? member : plain(member)]));
  if (value instanceof Digits) return Number(value.text);
  return Array.isArray(value) ? value.map(plain) : value;
}
