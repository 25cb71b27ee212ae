// Class colours, after Glasbey et al. (2007): each is the one furthest from all before it.
// Distances are in Oklab (Ottosson, 2020), where they match what the eye sees.

type Triple = [number, number, number];

const COUNT = 64;
const LEVELS = [0, 36, 73, 109, 146, 182, 219, 255];
const LIGHTNESS = { min: 0.45, max: 0.87 }; // visible on the light and on the dark theme
const MIN_CHROMA = 0.06; // greys look disabled
const FIRST: Triple = [36, 109, 219];

const dot = (a: Triple, b: Triple) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const distance = (a: Triple, b: Triple) => Math.hypot(a[0] - b[0], a[1] - b[1], a[2] - b[2]);

function oklab(rgb: Triple): Triple {
  const linear = rgb.map((level) => (level / 255) ** 2.2) as Triple;
  const cones = [
    dot(linear, [0.4122, 0.5363, 0.0514]),
    dot(linear, [0.2119, 0.6807, 0.1074]),
    dot(linear, [0.0883, 0.2817, 0.63]),
  ].map(Math.cbrt) as Triple;
  return [
    dot(cones, [0.2105, 0.7936, -0.0041]),
    dot(cones, [1.978, -2.4286, 0.4506]),
    dot(cones, [0.0259, 0.7828, -0.8087]),
  ];
}

function makePalette(): string[] {
  const options = LEVELS.flatMap((r) => LEVELS.flatMap((g) => LEVELS.map((b): Triple => [r, g, b])))
    .map((rgb) => ({ rgb, lab: oklab(rgb), gap: Infinity }))
    .filter(({ lab }) => lab[0] > LIGHTNESS.min && lab[0] < LIGHTNESS.max)
    .filter(({ lab }) => Math.hypot(lab[1], lab[2]) > MIN_CHROMA);
  const chosen = [FIRST];
  while (chosen.length < COUNT) {
    const latest = oklab(chosen.at(-1) as Triple);
    for (const option of options) option.gap = Math.min(option.gap, distance(option.lab, latest));
    chosen.push(options.reduce((best, option) => (option.gap > best.gap ? option : best)).rgb);
  }
  return chosen.map((rgb) => `rgb(${rgb.join(" ")})`);
}

const PALETTE = makePalette();

export const nthColour = (n: number) => PALETTE[n % COUNT] as string;
