// Figures and names as people read them.

const digits = (n, options) => n.toLocaleString('en', options);

export const count = n => digits(n, { maximumFractionDigits: 0 });

export const compact = n => (n < 10 ? digits(n, { maximumFractionDigits: 1 }) : n < 10000 ? count(n) : digits(n, { notation: 'compact', maximumSignificantDigits: 3 }));

export const rate = n => `${compact(n)}/s`;

export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? '' : 's'}`;

export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(Math.abs(n), 1)) / 10), units.length - 1);
  const scaled = n / 1024 ** power;
  return `${digits(scaled, { maximumFractionDigits: Math.abs(scaled) < 10 && power ? 1 : 0 })} ${units[power]}`;
}

export function duration(seconds) {
  const [size, unit] = [[86400, 'd'], [3600, 'h'], [60, 'min']].find(([size]) => Math.abs(seconds) >= 2 * size) ?? [1, 's'];
  return `${count(seconds / size)} ${unit}`;
}

export const moment = time => new Date(time).toLocaleString([], { dateStyle: 'medium', timeStyle: 'short', hourCycle: 'h23' });

export const clock = time => new Date(time).toLocaleTimeString([], { hour: '2-digit', minute: '2-digit', second: '2-digit', fractionalSecondDigits: 3, hourCycle: 'h23' });

// capital leaves a text alone that starts with a key or an address.
export const capital = text => text.replace(/^[a-z](?=[a-zA-Z]*( |$))/, letter => letter.toUpperCase());

// label turns a key such as ca_cert into "CA cert".
export const label = key => key.replaceAll('_', ' ').replace(/^./, letter => letter.toUpperCase())
  .replace(/\b(id|url|tls|ca|csv|wal|sasl|dbc)(s?)\b/gi, (_, short, s) => short.toUpperCase() + s);
