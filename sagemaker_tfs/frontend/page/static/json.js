// JSON as the server writes it: with bare NaN and Infinity, and with integers of 64 bits.

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?(?:\d[\d.eE+-]*|Infinity)|NaN/g;
const INEXACT = /^-?(\d{16,}|Infinity)$|^NaN$/;
const MARK = "\u0000number";

export function parse(text) {
  const marked = text.replace(TOKEN, (token) => (INEXACT.test(token) ? JSON.stringify({ [MARK]: token }) : token));
  if (marked.length === text.length) return JSON.parse(text);
  return JSON.parse(marked, (_, value) => {
    if (!INEXACT.test(value?.[MARK] ?? "")) return value;
    return /\d/.test(value[MARK]) ? BigInt(value[MARK]) : Number(value[MARK]);
  });
}

export const isObject = (value) => value !== null && typeof value === "object" && !Array.isArray(value);

export function stringify(value) {
  if (Array.isArray(value)) return `[${value.map(stringify).join(", ")}]`;
  if (isObject(value)) {
    return `{${Object.entries(value).map(([key, item]) => `${JSON.stringify(key)}: ${stringify(item)}`).join(", ")}}`;
  }
  return typeof value === "string" ? JSON.stringify(value) : String(value);
}
