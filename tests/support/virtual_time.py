"""An event loop whose clock jumps to the next timer, so that hours of waiting take no time."""

import asyncio
import selectors


class VirtualTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._now = 0.0
        loop = self

        class Selector(selectors.SelectSelector):
            def select(self, timeout=None):
                assert timeout is not None, "everything waits, and no timer is set"
                # Each turn takes a moment, so that a busy loop cannot stop the clock.
                loop._now += max(timeout, 1e-5)
                return []

        super().__init__(Selector())

    def time(self):
        return self._now

    def run_in_executor(self, executor, function, *arguments):
        done = self.create_future()
        done.set_result(function(*arguments))
        return done
