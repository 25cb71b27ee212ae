export const number = (count: number) => count.toLocaleString("en");
export const percent = (share: number) => `${Math.round(100 * share)}%`;

export const counted = (count: number, one: string, many = `${one}s`) =>
  `${number(count)} ${count === 1 ? one : many}`;

export const MODIFIER = navigator.userAgent.includes("Mac") ? "⌘" : "Ctrl";
