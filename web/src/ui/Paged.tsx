import type { UseQueryResult } from "@tanstack/react-query";
import type { ReactNode } from "react";
import type { Paging } from "../hooks/usePaging";
import { Loaded } from "./Loaded";
import { Pager } from "./Pager";

interface Props<Item> {
  query: UseQueryResult<{ items: Item[]; next?: string | null }>;
  paging: Paging;
  /** Takes the place of a page without items. */
  empty?: ReactNode;
  children: (items: Item[]) => ReactNode;
}

export function Paged<Item>({ query, paging, empty, children }: Props<Item>) {
  return (
    <Loaded query={query}>
      {({ items, next }) => (
        <>
          {items.length === 0 && empty ? empty : children(items)}
          <Pager paging={paging} next={next} />
        </>
      )}
    </Loaded>
  );
}
