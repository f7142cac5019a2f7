import { type QueryKey, useMutation, useQueryClient } from "@tanstack/react-query";

/** It is done only once what it makes stale has been fetched again, so that a dialog does not close on old data. */
export function useChange(stale: QueryKey, onDone: () => void, request: () => Promise<unknown>) {
  const client = useQueryClient();
  return useMutation({
    mutationFn: request,
    onSuccess: () => client.invalidateQueries({ queryKey: stale }).then(onDone),
    // A request may hold a secret.
    gcTime: 0,
  });
}
