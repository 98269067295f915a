const PATHS = {
  plus: "M8 3.5v9M3.5 8h9",
  minus: "M3.5 8h9",
  fit: "M3 6V3h3M10 3h3v3M13 10v3h-3M6 13H3v-3",
  right: "m6.5 4.5 3.5 3.5-3.5 3.5",
  close: "m4.5 4.5 7 7m0-7-7 7",
  download: "M8 3v7M5 7l3 3 3-3M3.5 13h9",
  theme: "M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11v11M8 5.5l2.2-2.2M8 8.5l4-4M8 11.5l5-5",
};

export function Icon({ name }: { name: keyof typeof PATHS }) {
  return (
    <svg class="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
