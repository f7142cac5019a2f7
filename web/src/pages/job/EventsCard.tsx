import { useMemo, useState } from "react";
import type { JobEvent } from "../../api/types";
import { count } from "../../format/numbers";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Loading } from "../../ui/Loaded";
import { Segmented } from "../../ui/Segmented";
import { EventList, type EventListProps } from "./EventList";

const FILTERS = [
  ["all", "All"],
  ["unusual", "No checkpoints"],
  ["warnings", "Warnings"],
] as const;
type Filter = (typeof FILTERS)[number][0];

const PASSES: Record<Filter, (event: JobEvent) => boolean> = {
  all: () => true,
  unusual: (event) => event.kind !== "checkpoint.committed" && event.kind !== "cut.committed",
  warnings: (event) => event.severity !== "info",
};

export function EventsCard({ events, selected, onSelect, namesRanks }: EventListProps) {
  const [filter, setFilter] = useState<Filter>("all");
  const shown = useMemo(
    () => events.filter((event) => PASSES[filter](event) || event.seq === selected),
    [events, filter, selected],
  );
  return (
    <Card
      title="Events"
      note={events.length > 0 && count(events.length)}
      actions={<Segmented label="Events to show" options={FILTERS} value={filter} onChange={setFilter} />}
    >
      {events.length === 0 && <Loading />}
      {events.length > 0 && shown.length === 0 && <Empty title="No warnings" />}
      {shown.length > 0 && <EventList key={filter} events={shown} {...{ selected, onSelect, namesRanks }} />}
    </Card>
  );
}
