/** Times and quantities in plain English. */

const RELATIVE_TIME = new Intl.RelativeTimeFormat("en");
const SECONDS_IN = { day: 86_400, hour: 3600, minute: 60 };

/** Returns how long ago a moment was, like "3 hours ago". */
export function age(moment) {
  const elapsed = (Date.now() - moment) / 1000;
  for (const [unit, seconds] of Object.entries(SECONDS_IN)) {
    if (elapsed >= seconds) return RELATIVE_TIME.format(-Math.floor(elapsed / seconds), unit);
  }
  return "just now";
}

/** Returns a number with its noun, like "1 story" or "2 stories". */
export function counted(number, singular, plural = `${singular}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? singular : plural}`;
}

/** Returns a size, like "12 kB". */
export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  if (bytes < 1e6) return `${Math.round(bytes / 1000)} kB`;
  return `${(bytes / 1e6).toFixed(1)} MB`;
}

/** Returns a text with a capital first letter. */
export function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
