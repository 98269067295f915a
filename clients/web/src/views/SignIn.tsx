import { signIn, signOutReason } from "../api/session";
import { entered, Field } from "../ui/forms";
import { useTitle } from "../ui/hooks";
import { Problem } from "../ui/notices";

export function SignIn() {
  useTitle("Sign in");
  return (
    <main class="sign-in">
      <form
        class="sheet form"
        onSubmit={(event) => {
          event.preventDefault();
          const field = entered(event.currentTarget);
          signIn(field("token").trim(), !!field("remember"));
        }}
      >
        <img src="icon.svg" alt="" width={32} height={32} />
        <h1>Sign in to Dagwire</h1>
        <p>
          Open the link that <code>dagwire serve</code> printed, or paste a token.
        </p>
        <Field label="Token">
          <input
            name="token"
            type="password"
            autocomplete="current-password"
            required
            autofocus
            pattern="[ -~]+"
          />
        </Field>
        <label class="check">
          <input type="checkbox" name="remember" />
          Stay signed in on this browser
        </label>
        <Problem error={signOutReason.value} />
        <button type="submit" class="primary">
          Sign in
        </button>
      </form>
    </main>
  );
}
