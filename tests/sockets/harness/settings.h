/* One unusual value for each of the options that servers commonly set. */
#pragma once

void settings_apply(int fd);
/* getsockopt() reports them all. */
void assert_settings(int fd);
