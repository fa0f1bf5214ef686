//! Keeps the chart in step.
