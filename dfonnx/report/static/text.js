"use strict";
// Elements and numbers. Whatever comes from a run enters the page as a text node or an attribute, never as markup.

/** With control characters spelt out, as errors.printable does. */
function printable(text) {
  return text.replace(/\p{C}/gu, (character) => {
    const code = character.codePointAt(0).toString(16);
    return code.length <= 2 ? `\\x${code.padStart(2, "0")}` : `\\u${code.padStart(4, "0")}`;
  });
}

/** Functions among the attributes are listeners. Attributes and children that are false or missing are left out. */
function element(tag, attributes = {}, ...children) {
  const isDrawn = tag === "svg" || tag === "polyline";
  const made = isDrawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") made.addEventListener(name, value);
    else if (value || value === 0) made.setAttribute(name, value);
  }
  const present = children.flat(2).filter(Boolean);
  made.append(...present.map((child) => (typeof child === "string" ? printable(child) : child)));
  return made;
}

const counted = (number) => number.toLocaleString("en-US");
const heading = (column) => (column.unit ? `${column.title}, ${column.unit}` : column.title);
const isMissing = (value) => value === null || value === "";
const valuesOf = (value) => (Array.isArray(value) ? value : [value]);
const numberFormats = new Map();

/** Python rounds a number's exact value, and a tie to even. A table must not contradict the headline above it. */
function rounded(value, options) {
  const key = JSON.stringify(options);
  if (!numberFormats.has(key)) {
    numberFormats.set(key, new Intl.NumberFormat("en-US", { roundingMode: "halfEven", useGrouping: false, ...options }));
  }
  return numberFormats.get(key).format(value.toExponential(60));
}

function significant(value, digits) {
  const options = { maximumSignificantDigits: digits };
  const [mantissa, power] = rounded(value, { ...options, notation: "scientific" }).split("E");
  if (Number(power) >= -4 && Number(power) < digits) return rounded(value, options);
  return `${mantissa}e${power < 0 ? "-" : "+"}${String(Math.abs(power)).padStart(2, "0")}`;
}

/** The twin of formats.formatted. */
function formatted(value, format = "", separator = ", ") {
  if (typeof value === "string") return value;
  if (Array.isArray(value)) return value.map((entry) => formatted(entry, format)).join(separator);
  if (value === null) return "-";
  const [, plus, comma, digits = 6, type] = /^(\+)?(,)?(?:\.(\d+))?([%fg])?/.exec(format);
  const sign = plus && value >= 0 ? "+" : "";
  if (type === "g") return sign + significant(value, Number(digits));
  if (!type) return sign + (comma ? counted(value) : String(value));
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, useGrouping: Boolean(comma) };
  return sign + (type === "%" ? `${rounded(100 * value, options)}%` : rounded(value, options));
}

const cellText = (value, column) => formatted(value, column.format, column.separator);
