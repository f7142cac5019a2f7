import type { PointerEvent } from "react";
import type { Period } from "./history";

/** Something in the chart that can be pointed at. */
export interface Target {
  title: string;
  /** The `seq` of the event that tells of it. */
  event: number;
  /** What a click zooms to, for a thing too small to read where it is. */
  closeUp?: Period;
}

interface TargetHandlers {
  onPointerEnter: (event: PointerEvent) => void;
  onPointerLeave: () => void;
  onClick: () => void;
}

export type Pointable = (target: Target) => TargetHandlers;
