"""The files of a job in Harbor's layout. Each kind of file is read in one module and written in one."""
