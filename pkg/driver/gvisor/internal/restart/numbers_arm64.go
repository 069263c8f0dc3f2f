package restart

// sysEpollWait is the number of no call, since arm64 has only epoll_pwait.
const sysEpollWait = ^uintptr(0)
