"""Import workload traces from batch systems and archives into a campaign's jobs table."""

from pulseplan.data.traces.importing import ImportedJobs, import_jobs

__all__ = ["ImportedJobs", "import_jobs"]
