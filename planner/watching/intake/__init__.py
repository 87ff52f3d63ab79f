"""The part of `watch` that *takes in* jobs: steering those that have opted in by the online policy, as they arrive.

`looking` is the entry point. It lists the queue, has `opting_in` say which jobs it may steer, and has `deciding` ask
the policy, with the places from `pools` and the run times from `ended_jobs`. `folder` changes the jobs, and keeps what
must be remembered of them. `loading` reads the campaign.
"""
