import { useEffect, useLayoutEffect } from "preact/hooks";
import { engine, isLost } from "./api/engine";
import { refresh, usePolled } from "./api/polling";
import { caller, may, signOut, token } from "./api/session";
import { Editor } from "./editor/Editor";
import { capitalised } from "./format";
import { Role } from "./gen/dagwire/v1/access_pb";
import { Inbox } from "./inbox/Inbox";
import { href, route } from "./route";
import { RunView } from "./run/RunView";
import { useSharedState } from "./shared";
import { useStored } from "./ui/hooks";
import { Icon } from "./ui/Icon";
import { Runs } from "./views/Runs";
import { SignIn } from "./views/SignIn";
import { Workers } from "./views/Workers";

const INBOX_SIZE = 50;
const SECTIONS = ["runs", "inbox", "workers"];
const NEXT_THEME: Record<string, string> = { system: "light", light: "dark", dark: "system" };

export function App() {
  useSharedState();
  const [theme, setTheme] = useStored(localStorage, "theme", "system");
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
  }, [theme]);
  const nextTheme = () => setTheme(NEXT_THEME[theme] ?? "system");
  return token.value ? <Shell key={token.value} theme={theme} nextTheme={nextTheme} /> : <SignIn />;
}

function Shell({ theme, nextTheme }: { theme: string; nextTheme(): void }) {
  // Every view shows the inbox's size, so this poll is also how the page knows that it is connected.
  const inbox = usePolled(async (options) => {
    caller.value ??= (await engine.getCaller({}, options)).token;
    return engine.listApprovals({ pageSize: INBOX_SIZE }, options);
  });
  const lost = isLost(inbox.error);
  // A stream may not have noticed that its connection died.
  useEffect(() => (lost ? refresh : undefined), [lost]);

  const { section, id, query } = route.value;
  const waiting = inbox.value?.approvals.length;
  const { name, namespace } = caller.value ?? {};
  return (
    <>
      <header class="top-bar">
        <a class="brand" aria-label="Dagwire" href={href("runs")}>
          <img src="icon.svg" alt="" width={22} height={22} />
          <span>Dagwire</span>
        </a>
        <nav aria-label="Sections">
          {SECTIONS.map((path) => (
            <a key={path} href={href(path)} aria-current={path === section}>
              {capitalised(path)}
              {path === "inbox" && !!waiting && (
                <b class="counter">
                  {waiting}
                  {inbox.value?.nextPageToken && "+"}
                </b>
              )}
            </a>
          ))}
        </nav>
        {name && (
          <small class="caller">
            {name} · {namespace}
          </small>
        )}
        <button type="button" class="quiet" title={`Theme: ${theme}`} onClick={nextTheme}>
          <Icon name="theme" />
        </button>
        <button type="button" class="quiet" onClick={() => signOut()}>
          Sign out
        </button>
        {may(Role.SUBMIT) && (
          <a class="button primary" href={href("new")}>
            New run
          </a>
        )}
      </header>
      {lost && (
        <p class="banner" role="alert">
          The server cannot be reached. Reconnecting…
        </p>
      )}
      <main>
        {section === "inbox" ? (
          <Inbox {...inbox} />
        ) : section === "workers" ? (
          <Workers />
        ) : section === "new" ? (
          <Editor copyOf={query.from} />
        ) : id ? (
          <RunView key={id} runId={id} />
        ) : (
          <Runs />
        )}
      </main>
    </>
  );
}
