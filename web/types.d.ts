// The members of the API's replies that the dashboard reads (see /openapi.json), and its own shared shapes.

declare const Chart: typeof import("chart.js").Chart;

// Missing from Ubuntu 22.04's TypeScript 4.5.
interface HTMLDialogElement {
  returnValue: string;
  close(returnValue?: string): void;
  showModal(): void;
}

type Json = { [name: string]: any };
type Child = Node | string | number | null | undefined | false | Child[];
type Route = { path: string[]; query: URLSearchParams };
/** Fills `root`, and keeps it up to date until the signal aborts. */
type Page = (root: HTMLElement, route: Route, signal: AbortSignal) => void;
type List<Item> = { data: Item[]; has_more: boolean };

interface Job {
  id: string;
  kind: string;
  name: string | null;
  state: string;
  pausing: boolean;
  phase: string | null;
  phase_progress: PhaseProgress | null;
  attempt: number;
  spec: Json;
  warnings: string[];
  created_at: number;
  started_at: number | null;
  finished_at: number | null;
  queue_position: number | null;
  queue_reason: string | null;
  artifacts_path: string | null;
  artifacts_step: number | null;
  pending_export?: { step: number };
  plan: Plan | null;
  execution: Execution | null;
  progress: Progress;
  ranks: Rank[];
  last_evaluation: Measurement | null;
  best_evaluation: Measurement | null;
  error: Failure | null;
}

interface Failure {
  code: string;
  message: string;
  rank?: number;
  phase?: string;
  step?: number;
  stack?: string;
  log_tail?: string;
}

/** One of the things that a refusal finds wrong. */
type Fault = { message: string; param?: string | null };
type PhaseProgress = { done: number; total: number | null; unit: string };

interface Plan {
  num_examples: number;
  num_tokens: number;
  num_target_tokens: number;
  rows: { blank: number; without_targets: number; truncated: number } | null;
  datasets?: { num_examples: number; num_target_tokens: number }[];
  max_length: number;
  effective_batch_size: number;
  steps_per_epoch: number;
  total_steps: number;
  parameters: number;
  trainable_parameters: number;
  evaluation: { num_examples: number } | null;
  labels?: string[] | null;
  label_counts?: number[] | null;
  fresh_head?: boolean;
}

interface Execution {
  device: string;
  precision: string | null;
  workers: number;
  micro_batch_size: number | null;
  gradient_accumulation_steps: number | null;
  memory_bytes: number | null;
  sharding?: string;
  shared_prefixes?: boolean;
  memory?: Record<string, number>;
  calculated?: boolean;
  fits?: boolean | null;
  memory_limit_bytes?: number | null;
}

interface Progress {
  step: number;
  num_examples?: number | null;
  effective_batch_size: number | null;
  total_steps?: number | null;
  epoch: number | null;
  tokens_seen: number | null;
  loss: number | null;
  tokens_per_second: number | null;
  eta_seconds: number | null;
}

interface Rank {
  rank: number;
  pid: number | null;
  host: string | null;
  device: string;
  phase: string | null;
  idle_seconds: number;
  waiting: boolean;
  waiting_for: number[];
  collective: { operation?: string } | null;
}

/** A step's metrics, or an evaluation. */
type Measurement = Json & { id: number; attempt: number; step: number; time: number };
type JobEvent = { id: number; type: string; attempt: number; time: number; message: string; data: Json };
type Checkpoint = { id: number; step: number; time: number; bytes: number; best: boolean; recovery: boolean };
type Artifact = { name: string; bytes: number };
type Upload = { id: string; filename: string; bytes: number };
type Session = { token_required: boolean; access: "none" | "read" | "write" };

interface Device {
  id: string;
  type: "cpu" | "cuda";
  compute_capability?: string;
  gpu_problem?: string;
  name: string;
  memory_bytes: number;
  available: boolean;
  reason: string | null;
  jobs: string[];
  models?: string[];
}

type Span = { from: number; to: number };
type Point = { x: number; y: number; step: number };
/**
 * `color` counts into the palette. An evaluation's line is `sparse`: dotted, and never smoothed. A `faint` one is grey,
 * and not in the legend.
 */
type Line = { label: string; color: number; points: Point[]; sparse: boolean; faint: boolean };
type Mark = { x: number; label: string };
/** `axis` is a member of the metrics, and `zoom` is in its units. `lead` is the title of the large chart. */
type View = { axis: string; smoothing: number; log: boolean; lead: string; zoom: Span | null };
