"""The public readers: functions, the source, random access and inspection."""
