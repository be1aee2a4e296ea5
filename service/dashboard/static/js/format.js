// Numbers and names as people read them.

export const whole = (number) => Math.round(number).toLocaleString("en");

export const percent = (share, digits = 0) => `${(share * 100).toFixed(digits)}%`;

export const decimal = (number, digits = 2) => number.toFixed(digits).replace("-", "−");

export const milliseconds = (ms) => `${ms >= 100 ? whole(ms) : ms.toPrecision(2).replace("1.0e+2", "100")} ms`;

export const counted = (number, noun) => `${whole(number)} ${noun}${Math.round(number) === 1 ? "" : "s"}`;

export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

export const plain = (value) => (Array.isArray(value) ? value.join(", ") : String(value));
