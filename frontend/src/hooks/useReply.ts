import { useEffect, useState } from "preact/hooks";
import { get, type GetRoute, type Query, type Reply } from "../api";
import { revision } from "../state/overview";

export interface Loaded<T> {
  data?: T;
  error?: string;
  revision: number; // at which it was asked for
}

/**
 * A route's reply. It is asked for again at each revision, and the last one stays meanwhile.
 * With `once`, it is only asked for again if it failed.
 */
export function useReply<R extends GetRoute>(route: R, query?: Query<R>, { once = false } = {}) {
  const [loaded, setLoaded] = useState<Loaded<Reply<R>> & { address?: string }>({ revision: 0 });
  const address = JSON.stringify([route, query]);
  const now = revision.value;
  useEffect(() => {
    if (once && loaded.data && loaded.address === address) return;
    let wanted = true;
    get(route, query).then(
      (data) => wanted && setLoaded({ data, address, revision: now }),
      (error: Error) => wanted && setLoaded({ error: error.message, address, revision: now }),
    );
    return () => void (wanted = false);
  }, [address, now]);
  const nothing: Loaded<Reply<R>> = { revision: 0 };
  return loaded.address === address ? loaded : nothing;
}
