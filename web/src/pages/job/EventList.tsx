import { useVirtualizer } from "@tanstack/react-virtual";
import { CircleX, Dot, TriangleAlert } from "lucide-react";
import { type KeyboardEvent, useEffect, useRef } from "react";
import type { JobEvent } from "../../api/types";
import { clock, day, dayAndClock, fullTime } from "../../format/time";
import { Prose } from "../../ui/Prose";

const ICONS = {
  info: <Dot className="muted" />,
  warning: <TriangleAlert className="tone-warning" role="img" aria-label="Warning" />,
  fatal: <CircleX className="tone-bad" role="img" aria-label="Fatal" />,
};

export interface EventListProps {
  events: JobEvent[];
  selected: number | undefined;
  onSelect: (seq: number) => void;
  /** The events are those of several ranks. */
  namesRanks?: boolean;
}

export function EventList({ events, selected, onSelect, namesRanks }: EventListProps) {
  const scroller = useRef<HTMLDivElement>(null);
  const rows = useVirtualizer({
    count: events.length,
    getScrollElement: () => scroller.current,
    getItemKey: (index) => events[index]?.seq ?? index,
    estimateSize: () => 32,
    overscan: 10,
  });
  const selectedIndex = events.findIndex((event) => event.seq === selected);
  const [first, last] = [events[0], events.at(-1)];
  const showTime = first && last && day(first.at) !== day(last.at) ? dayAndClock : clock;

  useEffect(() => {
    if (selectedIndex >= 0) rows.scrollToIndex(selectedIndex);
  }, [rows, selected, selectedIndex]);

  // New events are kept in view, until the reader scrolls up or selects one.
  const atEnd = useRef(true);
  const lastScrollTop = useRef(0);
  useEffect(() => {
    if (atEnd.current && selected === undefined) rows.scrollToIndex(events.length - 1);
  }, [rows, events.length, selected]);
  const onScroll = ({ scrollTop, scrollHeight, clientHeight }: HTMLElement) => {
    const isNearEnd = scrollHeight - clientHeight - scrollTop < 40;
    if (isNearEnd || scrollTop < lastScrollTop.current) atEnd.current = isNearEnd;
    lastScrollTop.current = scrollTop;
  };

  const onKeyDown = (key: KeyboardEvent) => {
    const from = selectedIndex < 0 ? events.length : selectedIndex;
    const index = {
      ArrowUp: from - 1,
      ArrowDown: from + 1,
      PageUp: from - 10,
      PageDown: from + 10,
      Home: 0,
      End: Infinity,
    }[key.key];
    if (index === undefined) return;
    key.preventDefault();
    const event = events[Math.max(0, Math.min(index, events.length - 1))];
    if (event) onSelect(event.seq);
  };

  const items = rows.getVirtualItems();
  return (
    <div
      ref={scroller}
      className="event-list"
      role="listbox"
      aria-label="Events"
      aria-activedescendant={items.some(({ index }) => index === selectedIndex) ? `event-${selected ?? ""}` : undefined}
      tabIndex={0}
      onKeyDown={onKeyDown}
      onScroll={(event) => onScroll(event.currentTarget)}
    >
      <div style={{ height: rows.getTotalSize(), position: "relative" }}>
        {items.map(({ index, key, start }) => {
          const event = events[index];
          return (
            event && (
              <div
                key={key}
                ref={rows.measureElement}
                data-index={index}
                id={`event-${event.seq}`}
                className="event"
                style={{ top: start }}
                role="option"
                aria-selected={event.seq === selected}
                aria-posinset={index + 1}
                aria-setsize={events.length}
                onClick={() => onSelect(event.seq)}
              >
                <time className="muted" dateTime={event.at} title={fullTime(event.at)}>
                  {showTime(event.at)}
                </time>
                {ICONS[event.severity]}
                <span className="event-message" title={event.kind}>
                  {namesRanks && event.task != null && <strong>Rank {event.task}: </strong>}
                  <Prose text={event.message} />
                  {event.actor && !event.message.includes(event.actor) && (
                    <span className="muted"> By {event.actor}.</span>
                  )}
                </span>
              </div>
            )
          );
        })}
      </div>
    </div>
  );
}
