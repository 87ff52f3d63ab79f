"""Why a campaign has no valid plan, why jobs are late, and what more of a resource would be worth."""
