export const number = (count: number) => count.toLocaleString("en");
export const percent = (share: number) => `${Math.round(100 * share)}%`;

export const counted = (count: number, one: string, many = `${one}s`) =>
  `${number(count)} ${count === 1 ? one : many}`;

/** Steps of the golden angle keep any number of classes' hues apart. */
export const colour = (cluster: number) => `hsl(${(cluster * 137.5) % 360} 62% 54%)`;

export const MODIFIER = navigator.userAgent.includes("Mac") ? "⌘" : "Ctrl";
