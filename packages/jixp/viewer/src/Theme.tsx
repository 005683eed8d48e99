import { useEffect, useState } from "react";

/** Follows the system until the reader chooses. */
export function ThemeButton() {
  const [system] = useState(() => matchMedia("(prefers-color-scheme: dark)"));
  const [systemDark, setSystemDark] = useState(system.matches);
  const [chosen, setChosen] = useState<boolean>();
  useEffect(() => {
    const follow = () => setSystemDark(system.matches);
    system.addEventListener("change", follow);
    return () => system.removeEventListener("change", follow);
  }, [system]);

  const dark = chosen ?? systemDark;
  const flip = () => {
    document.documentElement.dataset.theme = dark ? "light" : "dark";
    setChosen(!dark);
  };
  return (
    <button
      aria-label="Dark theme"
      aria-pressed={dark}
      title="Light or dark"
      onClick={flip}
      className="panel hover:border-wire grid size-9 shrink-0 place-items-center rounded-lg"
    >
      <svg viewBox="0 0 16 16" aria-hidden className="size-4">
        <circle cx="8" cy="8" r="6.5" fill="none" stroke="currentColor" strokeWidth="1.5" />
        <path d="M8 1.5a6.5 6.5 0 0 1 0 13z" fill="currentColor" />
      </svg>
    </button>
  );
}
