"""The app that a job is taken to run if nothing says which."""

from pulseplan.data.traces.importing import DEFAULT_APP
from pulseplan.models.adoption import own_apps
from pulseplan.models.campaign import Campaign
from pulseplan.models.errors import InputError, suggest


def chosen_app(campaign: Campaign, app: str | None) -> str:
    """Return the given app, or else the campaign's only one, or else the usual default."""
    apps = own_apps(campaign)
    if app is None and len(apps) != 1 and DEFAULT_APP not in apps:
        raise InputError(f"nothing tells the jobs' app; choose it with --app: {suggest('', apps)}")
    if app is None:
        app = DEFAULT_APP if DEFAULT_APP in apps else apps[0]
    if app not in campaign.apps:
        raise InputError(f"--app: {app!r} is not an app of this campaign; {suggest(app, campaign.apps)}")
    if not any(campaign.cluster.node_types[kind].name in campaign.apps[app] for _, kind in campaign.cluster.pools):
        raise InputError(f"--app: no rack has a node type on which {app!r} runs; choose another app")
    return app
